"""What scaling groups, and the services around a cluster's instances, do on AWS and not in moto."""
# mypy: disable-error-code="import-not-found"

from datetime import UTC, datetime
from typing import Any

from calls import Call, Forward, Reply, account, json_reply, xml_reply
from moto.autoscaling.models import FakeAutoScalingGroup, InstanceState
from moto.ec2.models.instances import Instance
from moto.ec2.utils import parse_user_data
from rules import rule

PLAIN_LAUNCH = FakeAutoScalingGroup.replace_autoscaling_group_instances
PLAIN_TERMINATION = Instance.terminate


def launch(group: Any, count: int, tags: dict[str, str]) -> None:
    """Takes the interface and the role from the template. With the note `launch_failure`, nothing is launched.

    With the note `metadata_tags`, the account shows instances their tags by default, and then refuses keys with a slash.
    """
    ec2, template = group.autoscaling_backend.ec2_backend, group.ec2_launch_template
    data = template.get_version(group.launch_template_version).data if template else {}
    if "NetworkInterfaces" not in data:
        PLAIN_LAUNCH(group, count, tags)
        return
    notes = account(ec2.account_id).notes
    shows_tags = data.get("MetadataOptions", {}).get("InstanceMetadataTags", "enabled" if notes.get("metadata_tags") else "")
    for key in (key for key in tags if shows_tags == "enabled" and "/" in key):
        notes["launch_failure"] = f"'{key}' is not a valid tag key."
    for _ in range(0 if notes.get("launch_failure") else count):
        wanted, subnet = data["NetworkInterfaces"][0], None
        if existing := wanted.get("NetworkInterfaceId"):
            interface = ec2.get_network_interface(existing)
        else:
            subnet = ec2.get_subnet(group.vpc_zone_identifier.split(",")[0])
            interface = ec2.create_network_interface(subnet, None, group_ids=wanted["Groups"])
        interface.status = "available"
        # moto parses the user-data of a template's first version alone.
        user_data = parse_user_data(str(data["UserData"]))
        (instance,) = ec2.run_instances(
            data["ImageId"], 1, user_data, [], instance_type=data["InstanceType"], tags={"instance": dict(tags)},
            placement=interface.subnet.availability_zone, is_instance_type_default=False,
            nics=[{"NetworkInterfaceId": interface.id, "DeviceIndex": 0}],
        ).instances
        if existing:
            interface.was_there_first = True
        instance.security_groups = list(interface.group_set)
        instance.autoscaling_group, instance.launched_with = group, data
        group.instance_states.append(InstanceState(instance))


def terminate(instance: Any) -> Any:
    before = PLAIN_TERMINATION(instance)
    for interface in instance.nics.values():
        if hasattr(interface, "was_there_first") and interface.instance is instance:
            interface.instance, interface.attachment_id, interface.status = None, None, "available"
    return before


FakeAutoScalingGroup.replace_autoscaling_group_instances = launch
Instance.terminate = terminate


@rule("autoscaling:DescribeScalingActivities")
def a_failed_launch_says_why(call: Call, _: Forward) -> Reply:
    activity, now = "", datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    if why := call.account.notes.get("launch_failure"):
        fields = f"<StatusCode>Failed</StatusCode><StatusMessage>{why}</StatusMessage><StartTime>{now}</StartTime>"
        activity = f"<member>{fields}</member>"
    name = f"{call.model.name}Result"
    return xml_reply(call, f"<{name}><Activities>{activity}</Activities></{name}>")


@rule("ssm:GetParameter")
def ubuntu_has_its_parameter(call: Call, forward: Forward) -> Reply:
    if not call.params["Name"].startswith("/aws/service/canonical/ubuntu/"):
        return forward()
    return json_reply({"Parameter": {"Value": "ami-12c6146b"}})


@rule("elbv2:CreateLoadBalancer")
def an_api_s_balancer_has_a_name_that_needs_no_lookup(call: Call, forward: Forward) -> Reply:
    """It is the note `balancer_address`."""
    reply = forward()
    if reply.status == 200 and call.params["Name"].startswith("careen-"):
        balancer = list(call.backend("elbv2").load_balancers.values())[-1]
        address = call.account.notes.get("balancer_address", "127.0.0.1")
        reply.body, balancer.dns_name = reply.body.replace(balancer.dns_name.encode(), address.encode()), address
    return reply
