import pytest

from tests.service.harness import layer, serving, wait_for
from tunery.client.server import ServerSource, ServiceError
from tunery.search.lookup import Query
from tunery_service import limits
from tunery_service.store.tokens import Role, create_token, revoke_token

JOB = {"problems": [layer()]}


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://elsewhere.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1", "Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
        {"Host": "rebound.example", "Sec-Fetch-Site": "same-origin"},
    ],
)
def test_another_origin_can_neither_read_nor_submit(served, headers):
    assert (
        served.http.get("/v1/best", params={"problem": layer()}, headers=headers).status_code == 403
    )
    assert served.http.post("/v1/jobs", json=JOB, headers=headers).status_code == 403


def test_its_own_pages_and_links_to_them_are_let_in(served):
    assert served.http.post("/v1/jobs", json=JOB, headers={"Origin": served.url}).status_code == 202
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document", "Host": "[::1]:8000"}
    assert served.http.get("/docs", headers=link).status_code == 200


def test_each_role_may_do_only_its_own_and_a_revoked_token_nothing(database_url, caplog):
    with serving(database_url, needs_tokens=True) as served:
        with served.service.database.write() as connection:
            tokens = {role: create_token(connection, role, role) for role in Role}
        served.service.follow()

        def statuses(token):
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            return [
                served.http.get("/healthz", headers=headers).status_code,
                served.http.get(
                    "/v1/best", params={"problem": layer()}, headers=headers
                ).status_code,
                served.http.post("/v1/jobs", json=JOB, headers=headers).status_code,
                served.http.delete("/v1/nodes/node-1/drain", headers=headers).status_code,
            ]

        assert statuses(None) == statuses("tunery_wrong") == [200, 401, 401, 401]
        assert statuses(tokens[Role.READ]) == [200, 200, 403, 403]
        assert statuses(tokens[Role.TUNE]) == [200, 200, 202, 403]
        assert statuses(tokens[Role.ADMIN]) == [200, 200, 202, 204]
        assert served.http.get("/metrics", auth=("", tokens[Role.READ])).status_code == 200
        assert ServerSource(served.url, tokens[Role.READ]).best([Query(layer())])
        with pytest.raises(ServiceError, match="TUNERY_TOKEN"):
            served.source.best([Query(layer())])
        with served.service.database.write() as connection:
            stored = str(connection.exec_driver_sql("SELECT * FROM tokens").all())
            revoke_token(connection, Role.ADMIN)
        wait_for(lambda: statuses(tokens[Role.ADMIN]) == [200, 401, 401, 401])
    assert not any(token in stored + caplog.text for token in tokens.values())


def test_requests_past_a_limit_are_refused(served, monkeypatch):
    many = served.http.post("/v1/jobs", json={"problems": ["ic1"] * (limits.PROBLEMS_A_JOB + 1)})
    assert many.status_code == 422 and "at most 20000" in many.json()["error"]["message"]
    monkeypatch.setattr(limits, "REQUEST_BYTES", 1000)
    for content in (b" " * 1001, iter([b" " * 600] * 2)):
        reply = served.http.post(
            "/v1/jobs", content=content, headers={"Content-Type": "application/json"}
        )
        assert (reply.status_code, reply.json()["error"]["code"]) == (413, "too_long")


@pytest.mark.parametrize(
    ("request_line", "options", "words"),
    [
        ("GET /v1/best?problem=mb2ic8&max-scratch=0", {}, "'max-scratch': no such field"),
        ("GET /v1/best?problems=mb2ic8", {}, "'problems': no such field"),
        ("GET /v1/export?type=bf16", {}, "'type': no such field"),
        ("POST /v1/prune", {"json": {"days": 365}}, "query.days"),
        ("POST /v1/jobs", {"data": {'{"problems": []}': ""}}, "Content-Type: application/json"),
        (
            "POST /v1/jobs",
            {"content": "{'problems': []}", "headers": {"Content-Type": "application/json"}},
            "not JSON at character 1",
        ),
        (
            "POST /v1/best",
            {"json": {"queries": [{"problem": "ic8"}, {"problem": "ic8x"}]}},
            "body.queries.1: 'x'",
        ),
    ],
)
def test_a_slip_is_named_and_not_passed_over(served, request_line, options, words):
    reply = served.http.request(*request_line.split(), **options)
    assert reply.status_code == 422 and words in reply.json()["error"]["message"]


def test_errors_have_one_shape(served):
    replies = (
        served.http.get("/v1/nothing"),
        served.http.put("/v1/jobs"),
        served.http.get("/v1/jobs/%00"),
        served.http.post(
            "/v1/jobs", content=b"[" * 100_000, headers={"Content-Type": "application/json"}
        ),
        served.http.post(
            "/v1/jobs",
            content=b'{"problems": ["\\ud800"]}',
            headers={"Content-Type": "application/json"},
        ),
        served.http.post("/v1/import", content=b"no snapshot"),
    )
    for reply in replies:
        assert 400 <= reply.status_code < 500
        assert list(reply.json()["error"]) == ["code", "message", "cause", "token", "place"]
