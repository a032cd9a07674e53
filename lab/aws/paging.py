"""Cuts every list into small pages, with the token names of botocore's paginator models."""
# mypy: disable-error-code="import-not-found"

import json
import uuid
from collections.abc import Callable
from functools import cache
from typing import Any
from urllib.parse import parse_qsl, urlencode
from xml.etree import ElementTree

import botocore.session
from calls import Call, Forward, Reply

# The tokens of these lists are names that mean something, and moto pages them well once it is given a size.
PAGED_BY_MOTO = {"route53:ListResourceRecordSets", "s3:ListObjects", "s3:ListObjectVersions", "s3:ListParts"}


@cache
def paginators(service: str) -> dict[str, Any]:
    loader = botocore.session.get_session().get_component("data_loader")
    return {} if service == "sts" else dict(loader.load_service_model(service, "paginators-1")["pagination"])


def listed(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def wire_name(shape: Any, member: str) -> str:
    return str(shape.members[member].serialization.get("name", member))


def parameter(call: Call, member: str) -> str:
    """An input's name on the wire. EC2's begin with a capital, whatever its model says."""
    name = wire_name(call.model.input_shape, member)
    return name[0].upper() + name[1:] if call.protocol == "ec2" else name


class JsonList:
    def __init__(self, call: Call, body: bytes, keys: list[str]) -> None:
        self.document = json.loads(body)
        self.lists = [self.document[key] for key in keys if isinstance(self.document.get(key), list)]

    def count(self) -> int:
        return sum(map(len, self.lists))

    def keep(self, wanted: range) -> None:
        start = 0
        for items in self.lists:
            start, items[:] = start + len(items), [item for at, item in enumerate(items, start) if at in wanted]

    def put(self, member: str, value: str) -> None:
        self.document[member] = value

    def encode(self) -> bytes:
        return json.dumps(self.document).encode()


class XmlList:
    def __init__(self, call: Call, body: bytes, keys: list[str]) -> None:
        shape = call.model.output_shape
        self.names = {member: wire_name(shape, member) for member in shape.members}
        self.root = ElementTree.fromstring(body)
        for element in self.root.iter():
            element.tag = element.tag.rpartition("}")[2]
        wrapped = self.root.find(shape.serialization.get("resultWrapper", "."))
        self.result = self.root if wrapped is None else wrapped
        self.items: list[tuple[ElementTree.Element, ElementTree.Element]] = []
        for key in keys:
            if key in shape.members and shape.members[key].type_name == "list":
                is_flat = shape.members[key].serialization.get("flattened")
                for found in self.result.findall(self.names[key]):
                    self.items += [(self.result, found)] if is_flat else [(found, item) for item in found]

    def count(self) -> int:
        return len(self.items)

    def keep(self, wanted: range) -> None:
        for at, (parent, item) in enumerate(self.items):
            if at not in wanted:
                parent.remove(item)
        if "KeyCount" in self.names:
            self.put("KeyCount", str(len(wanted)))

    def put(self, member: str, value: str) -> None:
        found = self.result.find(self.names[member])
        (ElementTree.SubElement(self.result, self.names[member]) if found is None else found).text = value

    def encode(self) -> bytes:
        return bytes(ElementTree.tostring(self.root, encoding="utf-8"))


def page(call: Call, forward: Forward) -> Reply:
    """Later pages come from the first one's reply, so deleting between pages makes a client miss nothing."""
    size = call.account.page_size
    paginator = size and paginators(call.service).get(call.model.name)
    if not size or not paginator:
        return forward()
    limit = parameter(call, paginator["limit_key"]) if "limit_key" in paginator else ""
    size = min(size, int(call.params.get(limit, size)))
    if call.name in PAGED_BY_MOTO:
        query = dict(parse_qsl(call.environ["QUERY_STRING"], keep_blank_values=True))
        call.environ["QUERY_STRING"] = urlencode({**query, limit: size})
        return forward()

    tokens = [str(call.params.get(parameter(call, member))) for member in listed(paginator["input_token"])]
    reply: Reply
    reply, start = call.account.pages.get((call.name, *tokens)) or (forward(), 0)
    if reply.status != 200:
        return reply
    read: Callable[..., JsonList | XmlList] = JsonList if "json" in call.protocol else XmlList
    document = read(call, reply.body, listed(paginator["result_key"]))
    count = document.count()
    if start == 0 and count <= size:
        return reply
    document.keep(range(start, min(start + size, count)))
    # The last page keeps any token of moto's own, which then leads on to moto's next page.
    # SQS gives a token only to a client that set a size, and silently cuts the list for others.
    if start + size < count and (call.service != "sqs" or limit in call.params):
        token = uuid.uuid4().hex
        call.account.pages[(call.name, *[token] * len(tokens))] = (reply, start + size)
        for member in listed(paginator["output_token"]):
            document.put(member, token)
        if "more_results" in paginator:
            document.put(paginator["more_results"], "true")
    return Reply(reply.status, reply.headers, document.encode())
