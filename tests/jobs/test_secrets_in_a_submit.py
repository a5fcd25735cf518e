import base64
import re
from pathlib import Path

import pytest

from airflow_pyspark_hetero.errors import JobError, SettingsError


def test_keytab_is_private_and_removed(recorder):
    recorder.connect(principal="etl/host@REALM", keytab=base64.encodebytes(b"\x05\x02" * 60).decode())
    call = recorder.submit()
    assert call.keytab == [0o600, "0502" * 60] and call.option("--principal") == "etl/host@REALM"
    assert not Path(call.option("--keytab")).parent.exists()


def test_secrets_are_masked_in_the_command_the_output_and_the_error(recorder, task_log, capfd):
    with pytest.raises(JobError) as failure:
        recorder.submit(
            conf={"spark.hadoop.fs.s3a.access.key": "AKIA-hidden"},
            env_vars={"API_TOKEN": "two words-hidden", "THEN": "print(*words[-3:]); sys.exit(3)"},
            application_args=["--api-key", "flag-hidden", "jdbc://me:url-hidden@db"],
        )
    assert "code 3" in str(failure.value) and "--api-key" in str(failure.value)
    assert "-hidden" not in "".join([str(failure.value), *task_log, *capfd.readouterr()])


def test_secrets_stay_off_the_command_line_and_the_sites_defaults_still_apply(recorder, task_log):
    (recorder.conf_dir / "spark-defaults.conf").write_text("spark.site kept\n")
    then = (
        "print(sorted(line.split('=')[0] for line in open(words[words.index('--properties-file') + 1]))[1:])"
    )
    call = recorder.submit(
        conf={"spark.db": "x://me:hid@db"},
        env_vars={"API_KEY": "hid", "AWS_ACCESS_KEY_ID": "hid", "THEN": then},
    )
    assert "hid" not in [word.rpartition("=")[2] for word in call.words] and "spark.db" not in call.conf
    keys = ["spark.db", "spark.hadoop.fs.s3a.access.key", "spark.site"]
    assert str(keys) in task_log and "API_KEY=hid" in call.selector
    assert all(re.search(call.conf["spark.redaction.regex"], key) for key in (*keys[:2], "a.Password"))


def test_a_wrapper_that_hides_its_spark_keeps_its_defaults_and_gets_no_secret(recorder, tmp_path):
    wrapper = tmp_path / "vendor/bin/spark3-submit"
    wrapper.parent.mkdir(parents=True)
    wrapper.write_text('#!/bin/sh\n[ "$1" = --version ] || exec spark-submit "$@"\n')
    wrapper.chmod(0o755)
    call = recorder.submit(spark_binary=str(wrapper))
    assert call.option("--properties-file") is None and "SPARK_ENV_LOADED" not in call.environment
    with pytest.raises(SettingsError, match="Set the connection's spark_home"):
        recorder.submit(spark_binary=str(wrapper), conf={"spark.secret": "s"})
    recorder.connect(spark_home=str(tmp_path / "spark"))
    assert "spark.secret" not in recorder.submit(spark_binary=str(wrapper), conf={"spark.secret": "s"}).conf
