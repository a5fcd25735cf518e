import pytest

from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings
from airflow_pyspark_hetero.yarn.address import resource_manager_urls

RM = "yarn.resourcemanager"


def site(path, more="", **properties):
    rows = "".join(
        f"<property><name> {k} </name><value>\r\n{v}</value></property>" for k, v in properties.items()
    )
    path.write_text(
        f'\ufeff<configuration xmlns:xi="http://www.w3.org/2001/XInclude">{more}{rows}</configuration>'
    )


def test_references_includes_and_overrides(tmp_path):
    site(tmp_path / "core-site.xml", '<xi:include href="more.xml"/>', **{"fs.defaultFS": "hdfs://${name}"})
    site(tmp_path / "more.xml", name="${env.CLUSTER:-none}", loop="${loop}", other="1")
    hadoop = HadoopSettings.from_environment(
        {"YARN_CONF_DIR": str(tmp_path), "CLUSTER": "ns"}, {"other": "2"}
    )
    assert (hadoop.default_file_system, hadoop.conf["loop"], hadoop.conf["other"]) == (
        "hdfs://ns",
        "${loop}",
        "2",
    )


@pytest.mark.parametrize("encoding", ["GBK", "gb2312", "GB18030", "Big5", "UTF-8", "UTF-16"])
def test_a_file_is_read_in_the_encoding_that_it_declares(tmp_path, encoding):
    text = (
        f"<?xml version='1.0' encoding='{encoding}'?>\r\n<!-- 集群 -->"
        "<configuration><property><name>queue</name><value>中文</value></property></configuration>"
    )
    (tmp_path / "core-site.xml").write_bytes(text.encode(encoding))
    assert HadoopSettings.from_environment({"HADOOP_CONF_DIR": str(tmp_path)}).conf == {"queue": "中文"}


@pytest.mark.parametrize("text", ["<configuration>", '<?xml version="1.0" encoding="none"?><configuration/>'])
def test_a_broken_file_is_named(tmp_path, text):
    (tmp_path / "yarn-site.xml").write_text(text)
    with pytest.raises(SettingsError, match=r"yarn-site\.xml cannot be read"):
        HadoopSettings.from_environment({"HADOOP_CONF_DIR": str(tmp_path)})


@pytest.mark.parametrize(
    "conf, named, expected",
    [
        ({}, None, []),
        ({f"{RM}.hostname": "a"}, None, ["http://a:8088"]),
        ({f"{RM}.address": "a:8032", f"{RM}.webapp.address": "0.0.0.0:81"}, None, ["http://a:81"]),
        ({f"{RM}.hostname": "a"}, "b:1/, https://c", ["http://b:1", "https://c"]),
        (
            {
                "yarn.http.policy": "HTTPS_ONLY",
                f"{RM}.ha.enabled": "true",
                f"{RM}.ha.rm-ids": "x, y",
                f"{RM}.hostname.x": "a",
                f"{RM}.webapp.https.address.y": "b:9",
            },
            None,
            ["https://a:8090", "https://b:9"],
        ),
    ],
)
def test_resource_manager_addresses(conf, named, expected):
    assert list(resource_manager_urls(conf, named)) == expected
