import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.hadoop.user_names import apply_rules

RULES = r"""
    RULE:[1:$1@$0](etl-service@CORP)s/.*/etl/
    RULE:[2:$1@$0]([nd]n@CORP)s/.*/hdfs/RULE:[2:$1;$2](^.*;admin$)s/;admin$//
    RULE:[1:$1@$0](.*@AD\.CORP)s/@.*///L
    RULE:[1:$1](svc\..*)s/\./_/g
    RULE:[1:$1@$0](app-.*@CORP)s/app-(.*)@(.)ORP/$1\$$2/
    DEFAULT
    RULE:[1:$1]s/$/-guest/
"""
USERS = {
    "etl-service@CORP": "etl",
    "etl-service/host@CORP": "etl-service",
    "nn/host@CORP": "hdfs",
    "joe/admin@OTHER": "joe",
    "Li.Wei@AD.CORP": "li.wei",
    "svc.a.b@CORP": "svc_a_b",
    "app-x@CORP": "x$C",
    "ann@CORP": "ann",
    "ann@OTHER": "ann-guest",
}


@pytest.mark.parametrize(("principal", "user"), USERS.items())
def test_the_first_rule_that_applies_decides(principal, user):
    assert apply_rules(principal, RULES, "CORP") == user


def test_hadoop_agrees(sandbox, tmp_path):
    (tmp_path / "krb5.conf").write_text("[libdefaults]\ndefault_realm = CORP\n")
    (tmp_path / "core-site.xml").write_text(
        f"<configuration><property><name>hadoop.security.auth_to_local</name><value>{RULES}</value>"
        "</property></configuration>"
    )
    variables = {
        "HADOOP_CONF_DIR": str(tmp_path),
        "JAVA_TOOL_OPTIONS": f"-Djava.security.krb5.conf={tmp_path}/krb5.conf",
    }
    command = [
        sandbox.spark_home / "bin/spark-class",
        "org.apache.hadoop.security.HadoopKerberosName",
        *USERS,
    ]
    said = subprocess.check_output(command, env=sandbox.environment | variables, text=True)
    assert said.splitlines() == [f"Name: {principal} to {user}" for principal, user in USERS.items()]


@given(
    st.lists(
        st.sampled_from(
            [
                "RULE:",
                "[1:$1]",
                "[1:$7]",
                "(",
                ")",
                "(a.*)",
                "s/",
                "a",
                "$2",
                "/",
                "g",
                "L",
                " ",
                "DEFAULT",
                "\\",
            ]
        )
    )
)
def test_any_rules_give_a_user_or_an_error_that_names_the_setting(pieces):
    try:
        assert isinstance(apply_rules("ann@OTHER", "RULE:[1:$1]" + "".join(pieces), "CORP"), str)
        assert apply_rules("ann@CORP", "DEFAULT " + "".join(pieces), "CORP") == "ann"
        apply_rules("ann@OTHER", "".join(pieces), "CORP")
    except SettingsError as error:
        assert "auth_to_local holds" in str(error)
