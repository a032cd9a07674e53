"""What AWS does and moto does not, one function for each behaviour.

A rule gets the calls whose `service:Operation` matches its pattern. It refuses one with `call.error(...)`, or
returns `forward()`, which it may change first. `call.backend(service)` is moto's state, and `call.account.notes`
is the rule's own, which a test can set too. Calls run one at a time, so a rule must not sleep.
"""
# mypy: disable-error-code="import-not-found"

import re
from collections.abc import Callable
from datetime import timedelta

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from calls import Call, Forward, Reply, xml_reply
from moto.core.request import Request

Rule = Callable[[Call, Forward], Reply]
RULES: list[tuple[re.Pattern[str], Rule]] = []


def rule(calls: str) -> Callable[[Rule], Rule]:
    def add(function: Rule) -> Rule:
        RULES.append((re.compile(calls), function))
        return function

    return add


@rule("ec2:DescribeInstances")
def a_stale_read_lacks_an_instance(call: Call, forward: Forward) -> Reply:
    """The note `stale` is an instance, and in how many of each `of` replies it is missing."""
    stale = call.account.notes.get("stale")
    if not stale:
        return forward()
    stale["seen"] = stale.get("seen", 0) + 1
    reply = forward()
    if stale["seen"] % stale["of"] < stale["missing"]:
        reply.body = reply.body.replace(stale["id"].encode(), b"i-00000000000000000")
    return reply


@rule("ec2:Describe.*")
def filters_hold_200_values(call: Call, forward: Forward) -> Reply:
    if sum(bool(re.fullmatch(r"Filter\.\d+\.Value\.\d+", name)) for name in call.params) > 200:
        return call.error("FilterLimitExceeded", "A call may have at most 200 filter values.")
    return forward()


@rule("s3:(?!CreateBucket$|GetBucketLocation$).*")
def a_bucket_answers_only_in_its_region(call: Call, forward: Forward) -> Reply:
    bucket = call.backend("s3").buckets.get(call.params.get("Bucket"))
    if bucket is None or bucket.region_name == call.region:
        return forward()
    reply = call.error("PermanentRedirect", "The bucket is in another region.", 301)
    reply.headers["x-amz-bucket-region"] = bucket.region_name
    return reply


@rule("sts:AssumeRole")
def a_role_must_exist(call: Call, forward: Forward) -> Reply:
    arn = call.params["RoleArn"]
    if f"::{call.account_id}:" in arn and all(role.arn != arn for role in call.backend("iam").get_roles()):
        return call.error("AccessDenied", f"The caller may not perform sts:AssumeRole on {arn}", 403)
    return forward()


@rule("iam:GetRole")
def a_role_is_recreated_under_its_reader(call: Call, forward: Forward) -> Reply:
    reply, name = forward(), call.params["RoleName"]
    if call.account.notes.pop("recreate_after_first_read", None) == name:
        call.backend("iam").delete_role(name)
        call.backend("iam").create_role(name, "{}", "/", None, "", [], None)
    return reply


@rule("s3:PutObject")
def a_rival_writes_first(call: Call, forward: Forward) -> Reply:
    if content := call.account.notes.pop("rival_writes", None):
        call.backend("s3").put_object(call.params["Bucket"], call.params["Key"], content.encode())
    return forward()


@rule("iam:GetRole")
def roles_named_old_are_old(call: Call, forward: Forward) -> Reply:
    for role in call.backend("iam").get_roles():
        if role.name.startswith("old") and not hasattr(role, "is_aged"):
            role.create_date, role.is_aged = role.create_date - timedelta(days=2), True
    return forward()


@rule("ec2:DeleteKeyPair")
def a_key_pair_is_deleted_by_its_id_too(call: Call, forward: Forward) -> Reply:
    pairs = call.backend("ec2").key_pairs
    for name in [name for name, pair in pairs.items() if pair.id == call.params.get("KeyPairId")]:
        del pairs[name]
    return forward()


@rule("elbv2:ModifyListener")
def a_listener_may_change_to_any_protocol(call: Call, forward: Forward) -> Reply:
    if not (protocol := call.params.get("Protocol")):
        return forward()
    known = "HTTPS" if protocol == "TLS" else "TCP"
    call.body = call.body.replace(f"Protocol={protocol}".encode(), f"Protocol={known}".encode())
    call.environ["CONTENT_LENGTH"] = str(len(call.body))
    reply = forward()
    if reply.status == 200:
        call.backend("elbv2").describe_listeners(None, [call.params["ListenerArn"]])[0].protocol = protocol
    return reply


@rule("ec2:DescribeInstances")
def one_instance_stands_for_many(call: Call, forward: Forward) -> Reply:
    """Moto takes minutes to list thousands. With the note `copies`, a list that has its one instance has that many."""
    notes = call.account.notes
    if "copies" not in notes:
        return forward()
    start = int(call.params.get("NextToken", 0))
    if start == 0:
        reply = forward()
        found = re.search(r"(?s)<reservationSet>(.*<instanceId>(i-\w+)<.*)</reservationSet>", reply.body.decode())
        if not found:
            return reply
        notes["original"] = found.groups()
    (item, own_id), end = notes["original"], min(start + int(call.params["MaxResults"]), notes["copies"])
    items = "".join(item.replace(own_id, f"i-{n:017x}") for n in range(start, end))
    token = f"<nextToken>{end}</nextToken>" if end < notes["copies"] else ""
    return xml_reply(call, f"<reservationSet>{items}</reservationSet>{token}")


@rule("elbv2:SetSubnets")
def a_network_balancer_may_have_one_subnet(call: Call, forward: Forward) -> Reply:
    balancer = call.backend("elbv2").load_balancers[call.params["LoadBalancerArn"]]
    subnets = [value for name, value in call.params.items() if name.endswith(".SubnetId")]
    if len(subnets) != 1:
        return forward()
    balancer.subnets = [call.backend("ec2").get_subnet(subnets[0])]
    return xml_reply(call, "<SetSubnetsResult/>")


@rule("elbv2:CreateLoadBalancer")
def fixed_addresses_are_noted(call: Call, forward: Forward) -> Reply:
    """Moto forgets them. The note `mappings` is what the newest load balancer was given."""
    prefix = "SubnetMappings.member."
    given = {name.removeprefix(prefix): value for name, value in call.params.items() if name.startswith(prefix)}
    call.account.notes["mappings"] = given
    return forward()


@rule("ec2:DescribeRouteTables")
def a_route_to_a_terminated_instance_is_a_blackhole(call: Call, forward: Forward) -> Reply:
    instances = call.backend("ec2").all_instances()
    dead = [f"<instanceId>{one.id}</instanceId>".encode() for one in instances if one.state == "terminated"]

    def mark(found: re.Match[bytes]) -> bytes:
        route = found.group()
        for target in (target for target in dead if target in route):
            route = route.replace(target, b"").replace(b">active<", b">blackhole<")
        return route

    reply = forward()
    reply.body = re.sub(rb"(?s)<item>((?!<item>).)*?</item>", mark, reply.body)
    return reply


@rule("sts:GetCallerIdentity")
def a_session_s_signature_is_checked(call: Call, forward: Forward) -> Reply:
    """Moto takes any. This is botocore's own signer, over the headers that the request says it covers."""
    sent = Request(call.replay())
    fields = dict(re.findall(r"(\w+)=([^, ]+)", sent.headers["Authorization"]))
    session = call.session()
    if session is None:
        return forward()
    headers = {name: sent.headers[name] for name in fields["SignedHeaders"].split(";")}
    request = AWSRequest("POST", sent.url, headers, call.body)
    request.context["timestamp"] = sent.headers["X-Amz-Date"]
    signer = SigV4Auth(Credentials(call.key, session.secret_access_key), "sts", call.region)
    expected = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    return forward() if expected == fields["Signature"] else call.error("SignatureDoesNotMatch", "It does not.", 403)


@rule("ec2:ModifyNetworkInterfaceAttribute")
def an_instance_s_groups_are_its_first_interface_s(call: Call, forward: Forward) -> Reply:
    """Moto keeps a second list on the instance, and adds that to the interface's."""
    reply = forward()
    if reply.status == 200 and "SecurityGroupId.1" in call.params:
        interface = call.backend("ec2").get_network_interface(call.params["NetworkInterfaceId"])
        if interface.instance and interface.instance.nics[0] is interface:
            interface.instance.security_groups = list(interface._group_set)
    return reply
