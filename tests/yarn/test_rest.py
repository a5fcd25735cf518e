"""Answers that the sandbox cannot be made to give on demand."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from airflow_pyspark_hetero.errors import JobError, UnreachableError
from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings
from airflow_pyspark_hetero.yarn import follow
from airflow_pyspark_hetero.yarn.application import Outcome
from airflow_pyspark_hetero.yarn.node_logs import read_page
from airflow_pyspark_hetero.yarn.rest import ResourceManager

JSON = {"Content-Type": "application/json"}


@pytest.fixture
def serve():
    servers = []

    def start(answer):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                status, headers, body = answer()
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body.encode())

            do_PUT = do_GET

        servers.append(HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, args=[0.01], daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def manager(*urls):
    return ResourceManager(urls, HadoopSettings({}, {}))


def report(state, final="UNDEFINED", **more):
    return 200, JSON, json.dumps({"app": {"id": "a", "state": state, "finalStatus": final, **more}})


def test_standbys_are_passed_over_and_followed(serve):
    active = serve(lambda: report("FINISHED", "FAILED"))
    lost = serve(lambda: (200, {}, "This is standby RM"))
    standby = serve(lambda: (307, {"Location": f"{active}/ws/v1/cluster/apps/a"}, ""))
    found = manager(lost, serve(lambda: (307, {}, "")), standby)
    assert found.application("a").outcome is Outcome.FAILED
    assert found.page("a") == f"{active}/cluster/app/a"


def test_a_proxys_404_is_not_a_forgotten_application_and_passwords_stay_out(serve):
    url = serve(lambda: (404, {}, "<html>")).replace("//", "//me:hush@")
    with pytest.raises(UnreachableError, match="404") as failure:
        manager(url).application("a")
    assert "hush" not in str(failure.value) + manager(url).page("a")


def test_polling_slows_for_long_jobs_and_every_wait_ends(serve, monkeypatch):
    answers = [report("RUNNING", elapsedTime=9000), report("RUNNING", elapsedTime=10**8)]
    answers += [(404, JSON, '{"RemoteException": {"exception": "NotFoundException"}}')] * 2 + [
        (500, {}, "")
    ] * 2
    follower = follow.Follower(manager(serve(lambda: answers.pop(0))), "a")
    assert [follower.poll() and follower.delay for _ in range(2)] == [0.25, follow.LONGEST_POLL_SECONDS]
    for limit, error in (("FORGOTTEN_SECONDS", JobError), ("OUTAGE_SECONDS", UnreachableError)):
        assert follower.poll() is None
        monkeypatch.setattr(follow, limit, 0)
        with pytest.raises(error):
            follower.poll()


def test_polling_slows_too_when_access_lists_hide_the_jobs_age(serve):
    follower = follow.Follower(manager(serve(lambda: report("RUNNING", user="etl"))), "a")
    follower._started -= 500
    assert follower.poll().is_restricted and 5 <= follower.delay < 6


def test_a_secure_manager_that_asks_for_no_login_is_not_trusted(serve, monkeypatch):
    monkeypatch.setattr(ResourceManager, "_spnego", lambda self: None)
    url = serve(lambda: (200, JSON, '{"apps": null}'))
    assert manager(url).tagged(["t"]) == []
    with pytest.raises(UnreachableError, match="no Kerberos login"):
        ResourceManager([url], HadoopSettings({}, {"hadoop.security.authentication": "kerberos"})).tagged(
            ["t"]
        )


@pytest.mark.parametrize("status", [403, 405])
def test_a_refused_kill_goes_another_way(serve, status):
    answers = [(202, JSON, '{"state": "RUNNING"}'), report("KILLED")]
    other = manager(serve(lambda: answers.pop(0)))
    follow.kill_and_wait(manager(serve(lambda: (status, {}, "no"))), ["a"], otherwise=lambda: other)
    assert answers == []


def test_an_old_nodes_page_gives_the_files_own_bytes():
    page = "<pre>&lt;b&gt; &#20004;&#55357;&#56832;&eacute;&#65533;\n</pre>"
    assert read_page(page, 100) == (115, "<b> 两😀é".encode() + b"\xff\n")
