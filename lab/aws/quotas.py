"""A new account's quotas, where moto has none. It does count a security group's rules."""
# mypy: disable-error-code="import-not-found"

import base64
import re
from collections.abc import Callable

from calls import Call, Forward, Reply
from rules import rule


def quota(calls: str, limit: int, code: str, use: Callable[[Call], int]) -> None:
    """`use` is what would be in use after the call."""

    @rule(calls)
    def refuse(call: Call, forward: Forward) -> Reply:
        return call.error(code, f"The limit of {limit} has been reached.") if use(call) > limit else forward()


def nat_gateways_in_zone(call: Call) -> int:
    ec2 = call.backend("ec2")
    zone = ec2.get_subnet(call.params["SubnetId"]).availability_zone
    present = (it for it in ec2.nat_gateways.values() if it.state != "deleted")
    return 1 + sum(ec2.get_subnet(it.subnet_id).availability_zone == zone for it in present)


def inline_policies(call: Call) -> int:
    """White space does not count."""
    own = {name: text for role in call.backend("iam").get_roles() if role.name == call.params["RoleName"] for name, text in role.policies.items()}
    return len(re.sub(r"\s", "", "".join({**own, call.params["PolicyName"]: call.params["PolicyDocument"]}.values())))


def user_data(call: Call) -> int:
    return len(base64.b64decode(call.params.get("LaunchTemplateData.UserData", "")))


quota("ec2:CreateVpc", 5, "VpcLimitExceeded", lambda call: 1 + len(call.backend("ec2").vpcs))
quota("ec2:CreateInternetGateway", 5, "InternetGatewayLimitExceeded", lambda call: 1 + len(call.backend("ec2").internet_gateways))
quota("ec2:AllocateAddress", 5, "AddressLimitExceeded", lambda call: 1 + len(call.backend("ec2").addresses))
quota("ec2:CreateNatGateway", 5, "NatGatewayLimitExceeded", nat_gateways_in_zone)
quota("ec2:CreateLaunchTemplate(Version)?", 16384, "InvalidUserData.Malformed", user_data)
quota("(ec2|elbv2|autoscaling):(Create|Add).*", 50, "TagLimitExceeded", lambda call: len(call.tags()))
quota("iam:PutRolePolicy", 10240, "LimitExceeded", inline_policies)
