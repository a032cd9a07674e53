"""Serves moto on loopback, behind a proxy that records, throttles, fails and pages calls, and applies rules.

It prints its address, and then answers each line of JSON on standard input with one line, until that input ends.
A line names an `account`, and may add a `fault`, `heal` all faults, set its `page_size` or some `notes`, or
`take_calls`, which gives the calls made since the last time, or ask what is `noted`. Or it has boto3 make a
`call`, starts an `alb_proxy`, or has real `machines` stand for its instances.
`crates/aws/sdk/tests/sdk/rig.rs` is the other end.
"""
# mypy: disable-error-code="import-not-found"

import json
import logging
import re
import sys
import threading
import traceback
from functools import partial
from typing import Any

import addresses  # noqa: F401
import alb_api  # noqa: F401
import consistency  # noqa: F401
import dependencies  # noqa: F401
import eks  # noqa: F401
import interruptions  # noqa: F401
import launches  # noqa: F401
import permissions
import quotas  # noqa: F401
import scaling  # noqa: F401
import settings  # noqa: F401
import users  # noqa: F401
import web_identity  # noqa: F401
from alb_proxy import Proxy
from botocore import xform_name
from botocore.exceptions import BotoCoreError, ClientError
from calls import LOCK, Call, Fault, Forward, Reply, account, client
from machines import Machines
from moto.core.request import Request
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, MotoRequestHandler, create_backend_app
from paging import page
from rules import RULES
from werkzeug.serving import make_server
from werkzeug.test import run_wsgi_app

MOTO = DomainDispatcherApplication(create_backend_app)


def ask_moto(call: Call) -> Reply:
    body, status, headers = run_wsgi_app(MOTO, call.replay(), buffered=True)
    return Reply(int(status.split()[0]), dict(headers), b"".join(body))


def answer(call: Call) -> Reply:
    for fault in call.account.faults:
        if reply := fault.strike(call):
            return reply
    forward: Forward = partial(ask_moto, call)
    for pattern, rule in reversed(RULES):
        if pattern.fullmatch(call.name):
            forward = partial(rule, call, forward)
    try:
        return permissions.refusal(call) or page(call, forward)
    except Exception:  # noqa: BLE001
        # What moto lacks would otherwise be a 500, which clients retry and which says nothing.
        return call.error("RigFailure", traceback.format_exc(limit=-3))


def application(environ: dict[str, Any], start_response: Any) -> list[bytes]:
    # A slow upload must not hold other calls up.
    body = Request(environ).get_data()
    with LOCK:
        call = Call(environ, body)
        reply = answer(call)
        call.account.calls.append({"name": call.name, "region": call.region, "status": reply.status, "key": call.key})
        # The note `unanswered` lists patterns for calls, in the order in which each is carried out and left hanging.
        patterns = call.account.notes.get("unanswered", [])[:1]
        spelt = call.name + (f" {call.params['Key']}" if call.service == "s3" and "Key" in call.params else "")
        hangs = call.is_confined and reply.status < 300 and any(re.fullmatch(pattern, spelt) for pattern in patterns)
        if hangs:
            call.account.notes["hung"] = call.account.notes["unanswered"].pop(0)
    if hangs:
        threading.Event().wait()
    is_head = environ["REQUEST_METHOD"] == "HEAD"
    headers = reply.headers if is_head else {**reply.headers, "Content-Length": str(len(reply.body))}
    start_response(f"{reply.status} Status", list(headers.items()))
    return [] if is_head else [reply.body]


def make_call(url: str, number: str, name: str, parameters: dict[str, Any], key: str = "") -> dict[str, Any]:
    service, operation = name.split(":")
    try:
        result = getattr(client(url, key or f"TEST{number}", service), xform_name(operation))(**parameters)
    except (BotoCoreError, ClientError) as error:
        return {"error": str(error)}
    return {key: value for key, value in result.items() if key != "ResponseMetadata"}


def control(order: dict[str, Any]) -> list[Any]:
    state, calls = account(order["account"]), []
    if "noted" in order:
        return [state.notes.get(order["noted"])]
    if "fault" in order:
        state.faults.append(Fault(**order["fault"]))
    if "heal" in order:
        state.faults.clear()
    if "take_calls" in order:
        calls, state.calls = state.calls, []
    state.page_size = order.get("page_size", state.page_size)
    state.notes.update(order.get("notes", {}))
    return calls


def main() -> None:
    # Moto prints now and then, which must not be taken for an answer.
    answers, sys.stdout = sys.stdout, sys.stderr
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    server = make_server("127.0.0.1", 0, application, threaded=True, request_handler=MotoRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.port}"
    print(url, file=answers, flush=True)
    for order in map(json.loads, sys.stdin):
        if "call" in order:
            result = [make_call(url, order["account"], *order["call"])]
        elif "alb_proxy" in order:
            result = [Proxy(order["account"], "127.0.0.1").notes["alb_proxy"]]
        elif "machines" in order:
            result = Machines.obey(order["account"], order["machines"], application)
        else:
            with LOCK:
                result = control(order)
        print(json.dumps(result, default=str), file=answers, flush=True)


if __name__ == "__main__":
    main()
