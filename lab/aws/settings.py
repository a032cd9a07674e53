"""What an account's owner may have turned on. Each is a note. `permissions` has those of KMS, and `scaling` that of metadata."""
# mypy: disable-error-code="import-not-found"

from calls import Call, Forward, Reply
from rules import rule

GLOBAL = ("iam", "route53", "sts")


@rule(".*")
def an_organisation_closes_regions(call: Call, forward: Forward) -> Reply:
    """The note `denied_regions` lists them."""
    if call.region in call.account.notes.get("denied_regions", []) and call.service not in GLOBAL:
        code = "UnauthorizedOperation" if call.service == "ec2" else "AccessDenied"
        return call.error(code, "There is an explicit deny in a service control policy", 403)
    return forward()


@rule("s3:(Put|Copy)Object")
def a_bucket_takes_only_its_own_key(call: Call, forward: Forward) -> Reply:
    """With the note `bucket_key`."""
    if call.account.notes.get("bucket_key") and call.environ.get("HTTP_X_AMZ_SERVER_SIDE_ENCRYPTION") == "AES256":
        return call.error("AccessDenied", "There is an explicit deny in a resource-based policy", 403)
    return forward()


@rule("autoscaling:CreateAutoScalingGroup")
def guard_duty_moves_into_each_vpc_with_instances(call: Call, forward: Forward) -> Reply:
    """With the note `guard_duty`."""
    reply, ec2, tags = forward(), call.backend("ec2"), {"GuardDutyManaged": "true"}
    for instance in ec2.all_instances() if call.account.notes.get("guard_duty") else []:
        subnet = instance.nics[0].subnet
        if all(endpoint.vpc_id != subnet.vpc_id for endpoint in ec2.vpc_end_points.values()):
            group = ec2.create_security_group(f"GuardDutyManagedSecurityGroup-{subnet.vpc_id}", "GuardDuty", subnet.vpc_id)
            group.add_tags(tags)
            service = f"com.amazonaws.{call.region}.guardduty-data"
            endpoint = ec2.create_vpc_endpoint(subnet.vpc_id, service, "Interface", None, [], [subnet.id], security_group_ids=[group.id], tags=tags)
            for interface in map(ec2.get_network_interface, endpoint.network_interface_ids):
                interface.description, interface.status, interface._group_set = f"VPC Endpoint Interface {endpoint.id}", "in-use", [group]
    return reply
