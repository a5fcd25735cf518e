import re

import pytest
from airflow.providers.apache.spark.hooks.spark_submit import SparkSubmitHook
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_pyspark_hetero.secrets import Masker, secrets_in

NAMES = st.sampled_from(
    ["fs.s3a.secret.key", "AWS_ACCESS_KEY_ID", "fs.azure.account.key.x", "GH_TOKEN", "db.Password", "API_KEY"]
)


@given(NAMES, st.from_regex(r"Z[ -~]{5,20}Z", fullmatch=True))
def test_a_named_secret_shows_nowhere(name, secret):
    mask = Masker(secrets_in({name: secret}))
    command = " ".join(mask.words(["--conf", f"spark.{name}={secret}"]))
    assert secret not in mask(f"said {secret}.") + command


PIECES = ["--db.password", "SECRET", "mySecretKey", "=", " ", "  ", "'", '"', ":", "-", "&", None, None]


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_whatever_the_stock_hook_masks_is_masked(pieces):
    text = "".join(piece or f"v{index}w" for index, piece in enumerate(pieces))
    shown_by_stock = re.findall(r"v\d+w", SparkSubmitHook._mask_cmd(None, [text]))
    assert set(re.findall(r"v\d+w", Masker().output(text))) <= set(shown_by_stock)


@pytest.mark.parametrize(
    "text",
    [
        "url?sig=hush&token=hush&a=1",
        '{"password": "hush hush"}',
        "https://me:a@b/hush@host/",
        "https://hush@git.example.com/a.git",
        "https://conda.example.com/t/hush-1/main",
        "jdbc:oracle:thin:me/hush@db",
        "Bearer hush.hush.hush",
        "--db.password hush",
        "--api-key hush",
        "['--api-key', 'hush']",
        "conf=spark.api.token=hush",
        "STRIPE_KEY=sk_4eC39hush",
    ],
)
def test_secrets_that_we_were_not_told_of(text):
    assert "hush" not in Masker()(text)


@pytest.mark.parametrize(
    "arguments",
    [
        ["--db.password hunter22"],
        ["--db.password", "hunter22"],
        ["--dbPassword=hunter22"],
        ["--license-key", "hunter22"],
        ["--url", "postgresql://me:hunter22@db/a"],
        ['{"db": {"password": "hunter22"}}'],
        [{"credentials": {"anything": "hunter22"}}],
    ],
)
def test_a_secret_among_arguments_is_found(arguments):
    assert secrets_in(arguments) == {"hunter22"}


@pytest.mark.parametrize(
    "flag, value",
    [
        ("--password", "-Hunter22"),
        ("--api-token", "--Xk29fjq"),
        ("--key", "9f8e7d6c"),
        ("--db.pwd.prod", "hunter22"),
    ],
)
def test_a_value_after_its_flag(flag, value):
    assert secrets_in([flag, value]) == {value} and Masker().words([flag, value]) == [flag, "***"]


def test_a_table_of_data_gives_a_bounded_number_of_secrets_and_hides_no_other():
    rows = [{"token": f"word{number}"} for number in range(100_000)]
    found = secrets_in({"rows": rows, "password": "hunter22"})
    assert len(found) <= 1000 and "hunter22" in found


@pytest.mark.parametrize(
    "arguments",
    [
        ["--partition-key", "country"],
        ["--sort-key=day2027"],
        ["--lookup-key", "customer_id,region"],
        [{"customer_key": "C0000001"}],
        ["--token-column", "sentence"],
        ["--max-tokens", "100000"],
        ["--use-token", "--country", "germany"],
        {"spark.hadoop.fs.s3a.aws.credentials.provider": "com.example.Provider"},
    ],
)
def test_columns_and_settings_are_no_secrets(arguments):
    assert secrets_in(arguments) == set()


@pytest.mark.parametrize(
    "text",
    ["sort(key=len)", "tokenizer=bert", "client token: N/A", "hdfs://nn:8020/a@b", "abfs://data@account/a"],
)
def test_ordinary_text_is_left(text):
    assert Masker(secrets_in({"spark.token.renew": "true"})).output(f"{text} true") == f"{text} true"
