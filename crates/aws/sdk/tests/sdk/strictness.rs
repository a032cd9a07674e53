//! The stand-in refuses what AWS refuses. Other tests prove little by passing unless it does.

use std::collections::BTreeSet;

use careen_aws_sdk::iam_policy::{self, for_cloud_controller, for_control_planes, for_ebs_driver, for_instances};
use serde_json::{Value, json};

use crate::rig::Account;

fn policy(actions: &str) -> Value {
    json!({"Statement": [{"Effect": "Allow", "Action": Vec::from_iter(actions.split(' ')), "Resource": "*"}]})
}

fn volume(tag: &str) -> Value {
    let tags = json!([{"ResourceType": "volume", "Tags": [{"Key": tag, "Value": "owned"}]}]);
    json!({"AvailabilityZone": "us-east-1a", "Size": 1, "TagSpecifications": tags})
}

fn subnet(account: &Account) -> Value {
    account.call("ec2:DescribeSubnets", json!({}))["Subnets"][0]["SubnetId"].take()
}

#[test]
fn a_control_plane_cannot_tag_or_delete_a_stranger_s_volume_nor_read_beyond_its_folder() {
    let (account, own) = (Account::new(), "kubernetes.io/cluster/c");
    let own_rights = [for_instances(&["bucket/c/secrets/".into()]), for_control_planes("c", None)].concat();
    let role = iam_policy::policy([own_rights, for_cloud_controller("c"), for_ebs_driver("c")].concat());
    let [ours, theirs] = [own, "other"].map(|tag| account.call("ec2:CreateVolume", volume(tag))["VolumeId"].take());
    account.note("ebs_key", true.into());
    assert_eq!(account.denial(&role, "ec2:CreateVolume", volume(own)), None);
    for (id, is_allowed) in [(theirs, false), (ours, true)] {
        let tagging = json!({"Resources": [id], "Tags": [{"Key": own, "Value": "owned"}]});
        assert_eq!(account.denial(&role, "ec2:CreateTags", tagging).is_none(), is_allowed);
        assert_eq!(account.denial(&role, "ec2:DeleteVolume", json!({"VolumeId": id})).is_none(), is_allowed);
    }
    let read = |key: &str| account.denial(&role, "s3:GetObject", json!({"Bucket": "bucket", "Key": key}));
    assert_eq!(read("c/secrets/keys.tar"), None);
    assert_eq!(read("d/secrets/keys.tar").unwrap(), "s3:GetObject on arn:aws:s3:::bucket/d/secrets/keys.tar");
}

#[test]
fn a_deny_wins_where_its_condition_holds() {
    let account = Account::new();
    for (condition, is_denied) in [
        (json!({"StringNotEquals": {"aws:RequestedRegion": "eu-west-1"}}), true),
        (json!({"StringNotEquals": {"aws:RequestedRegion": "us-east-1"}}), false),
        (json!({"Null": {"aws:RequestTag/team": "true"}}), false),
        (json!({"Null": {"aws:RequestTag/cost": "true"}}), true),
        (json!({"ForAnyValue:StringLike": {"aws:TagKeys": "t*"}}), true),
        (json!({"ForAllValues:StringEquals": {"aws:TagKeys": ["cost"]}}), false),
    ] {
        let deny = json!({"Effect": "Deny", "Action": "ec2:Create*", "Resource": "*", "Condition": condition});
        let both = json!({"Statement": [policy("*")["Statement"][0], deny]});
        assert_eq!(account.denial(&both, "ec2:CreateVolume", volume("team")).is_some(), is_denied, "{condition}");
    }
}

#[test]
fn a_call_needs_the_actions_that_it_implies() {
    let account = Account::new();
    let (bucket, tags) = (format!("strict-{}", account.id), json!([{"Key": "a", "Value": "b"}]));
    let role = json!({"RoleName": "node", "AssumeRolePolicyDocument": "{}", "Tags": tags});
    let (profile, filling) = (
        json!({"InstanceProfileName": "node", "Tags": tags}),
        json!({"InstanceProfileName": "node", "RoleName": "node"}),
    );
    let data = json!({"ImageId": "ami-12c6146b", "InstanceType": "t3.micro", "IamInstanceProfile": {"Name": "node"}});
    account.call("ec2:CreateLaunchTemplate", json!({"LaunchTemplateName": "nodes", "LaunchTemplateData": data}));
    account.call("s3:CreateBucket", json!({"Bucket": bucket}));
    ["ebs_key", "bucket_key"].into_iter().for_each(|setting| account.note(setting, true.into()));
    let group = json!({"AutoScalingGroupName": "a", "MinSize": 0, "MaxSize": 0, "AvailabilityZones": ["us-east-1a"], "LaunchTemplate": {"LaunchTemplateName": "nodes"}});
    let balancer = json!({"Name": "a", "Type": "network", "Subnets": [subnet(&account)], "Tags": tags});
    let object = json!({"Bucket": bucket, "Key": "a"});
    let of_balancer = "elasticloadbalancing:AddTags iam:CreateServiceLinkedRole ec2:GetSecurityGroupsForVpc ec2:DescribeVpcs \
                       ec2:DescribeSubnets ec2:DescribeInternetGateways ec2:DescribeAccountAttributes";
    for (call, parameters, implied) in [
        ("iam:CreateRole", role, "iam:TagRole"),
        ("iam:CreateInstanceProfile", profile, "iam:TagInstanceProfile"),
        ("iam:AddRoleToInstanceProfile", filling, "iam:PassRole"),
        (
            "autoscaling:CreateAutoScalingGroup",
            group,
            "iam:CreateServiceLinkedRole ec2:RunInstances ec2:CreateTags iam:PassRole",
        ),
        ("elbv2:CreateLoadBalancer", balancer, of_balancer),
        (
            "ec2:CreateVolume",
            volume("a"),
            "ec2:CreateTags kms:CreateGrant kms:Decrypt kms:GenerateDataKeyWithoutPlaintext",
        ),
        ("s3:PutObject", object.clone(), "kms:GenerateDataKey"),
        ("s3:GetObject", object, "kms:Decrypt"),
    ] {
        let mut granted = call.replace("elbv2", "elasticloadbalancing");
        for action in implied.split(' ') {
            let denial = account.denial(&policy(&granted), call, parameters.clone()).unwrap_or_default();
            assert_eq!(denial.split(' ').next(), Some(action), "{call}");
            granted = format!("{granted} {action}");
        }
        assert_eq!(account.denial(&policy(&granted), call, parameters), None);
    }
}

#[test]
fn no_two_instances_of_a_group_share_an_address_nor_has_one_a_reserved_one() {
    let account = Account::new();
    account.note("quotas", json!({"L-1216C47A": 32}));
    let vpc = account.call("ec2:CreateVpc", json!({"CidrBlock": "10.0.0.0/16"}))["Vpc"]["VpcId"].take();
    let subnet = account.call("ec2:CreateSubnet", json!({"VpcId": vpc, "CidrBlock": "10.0.0.0/28"}))["Subnet"].take();
    let firewall = account.call("ec2:CreateSecurityGroup", json!({"GroupName": "a", "Description": "a", "VpcId": vpc}));
    let interfaces = json!([{"DeviceIndex": 0, "Groups": [firewall["GroupId"]]}]);
    let data = json!({"ImageId": "ami-12c6146b", "InstanceType": "t3.micro", "UserData": "AAAA", "NetworkInterfaces": interfaces});
    account.call("ec2:CreateLaunchTemplate", json!({"LaunchTemplateName": "nodes", "LaunchTemplateData": data}));
    let group = json!({
        "AutoScalingGroupName": "a", "MinSize": 11, "MaxSize": 11, "VPCZoneIdentifier": subnet["SubnetId"],
        "LaunchTemplate": {"LaunchTemplateName": "nodes"},
    });
    account.call("autoscaling:CreateAutoScalingGroup", group);
    let listed = account.call("ec2:DescribeInstances", json!({}))["Reservations"].take();
    let addresses =
        listed.as_array().unwrap().iter().map(|it| it["Instances"][0]["PrivateIpAddress"].as_str().unwrap());
    assert_eq!(BTreeSet::from_iter(addresses.map(String::from)), (4..=14).map(|it| format!("10.0.0.{it}")).collect());
}

#[test]
fn a_new_account_has_quotas() {
    let account = Account::new();
    let room = |call: &str, parameters: &dyn Fn(u32) -> Value, code: &str| {
        let refusal = |number| Some((number, account.try_call(call, parameters(number))["error"].as_str()?.to_owned()));
        let (made, error) = (0..70).find_map(refusal).unwrap();
        assert!(error.contains(code), "{error}");
        made
    };
    let subnet = subnet(&account);
    let group =
        account.call("ec2:CreateSecurityGroup", json!({"GroupName": "a", "Description": "a"}))["GroupId"].take();
    account.call("iam:CreateRole", json!({"RoleName": "a", "AssumeRolePolicyDocument": "{}"}));
    let rule =
        |port| json!({"GroupId": group, "IpProtocol": "tcp", "FromPort": port, "ToPort": port, "CidrIp": "10.0.0.0/8"});
    let inline = |number: u32| {
        let document =
            json!({"Version": "2012-10-17", "Statement": policy(&format!("s3:{}", "a".repeat(4000)))["Statement"]});
        json!({"RoleName": "a", "PolicyName": number.to_string(), "PolicyDocument": document.to_string()})
    };
    let template = |number: u32| {
        let data = json!({"UserData": "AAAA".repeat(5461 + number as usize)});
        json!({"LaunchTemplateName": format!("size-{number}"), "LaunchTemplateData": data})
    };
    let tagging = |more: u32| json!({"Resources": [group], "Tags": Value::from_iter((0..50 + more).map(|key| json!({"Key": key.to_string(), "Value": ""})))});
    let rooms = [
        // The default VPC is the first.
        room("ec2:CreateVpc", &|_| json!({"CidrBlock": "10.0.0.0/16"}), "VpcLimitExceeded"),
        room("ec2:CreateInternetGateway", &|_| json!({}), "InternetGatewayLimitExceeded"),
        room("ec2:AllocateAddress", &|_| json!({}), "AddressLimitExceeded"),
        room("ec2:CreateNatGateway", &|_| json!({"SubnetId": subnet}), "NatGatewayLimitExceeded"),
        room("ec2:AuthorizeSecurityGroupIngress", &rule, "RulesPerSecurityGroupLimitExceeded"),
        room("iam:PutRolePolicy", &inline, "LimitExceeded"),
        room("ec2:CreateLaunchTemplate", &template, "InvalidUserData"),
        room("ec2:CreateTags", &tagging, "TagLimitExceeded"),
    ];
    assert_eq!(rooms, [4, 5, 5, 5, 60, 2, 1, 1]);
}

#[test]
fn an_owner_s_settings_refuse_s3_s_own_key_tags_in_metadata_and_a_region() {
    let account = Account::new();
    let refuses = |call, parameters, saying| account.try_call(call, parameters)["error"].to_string().contains(saying);
    let bucket = format!("keyed-{}", account.id);
    account.call("s3:CreateBucket", json!({"Bucket": bucket}));
    ["bucket_key", "metadata_tags"].into_iter().for_each(|setting| account.note(setting, true.into()));
    assert!(refuses(
        "s3:PutObject",
        json!({"Bucket": bucket, "Key": "a", "ServerSideEncryption": "AES256"}),
        "explicit deny"
    ));

    let data =
        json!({"ImageId": "ami-12c6146b", "InstanceType": "t3.micro", "NetworkInterfaces": [{"DeviceIndex": 0}]});
    account.call("ec2:CreateLaunchTemplate", json!({"LaunchTemplateName": "nodes", "LaunchTemplateData": data}));
    let group = json!({
        "AutoScalingGroupName": "a", "MinSize": 1, "MaxSize": 1, "VPCZoneIdentifier": subnet(&account),
        "LaunchTemplate": {"LaunchTemplateName": "nodes"}, "Tags": [{"Key": "a/b", "Value": "", "PropagateAtLaunch": true}],
    });
    account.call("autoscaling:CreateAutoScalingGroup", group);
    assert_eq!(account.noted("launch_failure"), "'a/b' is not a valid tag key.");

    account.note("denied_regions", json!(["us-east-1"]));
    assert!(refuses("ec2:DescribeVpcs", json!({}), "service control policy"));
}

#[test]
fn the_quotas_that_are_too_large_to_fill_refuse_once_they_are_lowered() {
    let account = Account::new();
    let subnet = account.call("ec2:DescribeSubnets", json!({}))["Subnets"][0].take();
    let (vpc, subnet) = (&subnet["VpcId"], &subnet["SubnetId"]);
    let balancer = |name| json!({"Name": name, "Type": "network", "Subnets": [subnet]});
    let own = account.call("elbv2:CreateLoadBalancer", balancer("a"))["LoadBalancers"][0]["LoadBalancerArn"].take();
    let targets = json!({"Name": "a", "Protocol": "TCP", "Port": 1, "VpcId": vpc, "TargetType": "ip"});
    let targets = account.call("elbv2:CreateTargetGroup", targets)["TargetGroups"][0]["TargetGroupArn"].take();
    let table = account.call("ec2:CreateRouteTable", json!({"VpcId": vpc}))["RouteTable"]["RouteTableId"].take();
    let gateway = account.call("ec2:CreateInternetGateway", json!({}))["InternetGateway"]["InternetGatewayId"].take();
    let group = |name| json!({"GroupName": name, "Description": "a"});
    let first = account.call("ec2:CreateSecurityGroup", group("a"))["GroupId"].take();
    let forward = json!([{"Type": "forward", "TargetGroupArn": targets}]);
    for (quota, call, parameters, code) in [
        ("L-69A177A2", "elbv2:CreateLoadBalancer", balancer("b"), "TooManyLoadBalancers"),
        (
            "listeners",
            "elbv2:CreateListener",
            json!({"LoadBalancerArn": own, "Protocol": "TCP", "Port": 1, "DefaultActions": forward}),
            "TooManyListeners",
        ),
        (
            "targets",
            "elbv2:RegisterTargets",
            json!({"TargetGroupArn": targets, "Targets": [{"Id": "10.0.0.9"}]}),
            "TooManyTargets",
        ),
        (
            "L-93826ACB",
            "ec2:CreateRoute",
            json!({"RouteTableId": table, "DestinationCidrBlock": "0.0.0.0/0", "GatewayId": gateway}),
            "RouteLimitExceeded",
        ),
        ("groups", "ec2:CreateSecurityGroup", group("b"), "SecurityGroupLimitExceeded"),
        (
            "groups of an interface",
            "ec2:CreateNetworkInterface",
            json!({"SubnetId": subnet, "Groups": [first]}),
            "PerInterface",
        ),
    ] {
        account.note("quotas", json!({quota: 0}));
        assert!(account.try_call(call, parameters.clone())["error"].to_string().contains(code), "{call}");
        account.note("quotas", json!({}));
        account.call(call, parameters);
    }

    let interfaces = json!([{"DeviceIndex": 0, "Groups": [first]}]);
    let data = json!({"ImageId": "ami-12c6146b", "InstanceType": "t3.large", "NetworkInterfaces": interfaces, "UserData": "AAAA"});
    account.call("ec2:CreateLaunchTemplate", json!({"LaunchTemplateName": "nodes", "LaunchTemplateData": data}));
    let template = json!({"LaunchTemplateName": "nodes"});
    let three = json!({"AutoScalingGroupName": "a", "MinSize": 3, "MaxSize": 3, "VPCZoneIdentifier": subnet, "LaunchTemplate": template});
    account.call("autoscaling:CreateAutoScalingGroup", three);
    assert!(account.noted("launch_failure").to_string().contains("vCPU limit"));
    assert_eq!(account.call("ec2:DescribeInstances", json!({}))["Reservations"].as_array().unwrap().len(), 2);
}

#[test]
fn what_is_new_is_shown_once_and_then_denied() {
    let (account, anything) = (Account::new(), policy("*"));
    let ask = |call, parameters| account.call_with(&anything, call, parameters).to_string();
    account.note("lag", 3600.into());
    let vpc = account.call("ec2:CreateVpc", json!({"CidrBlock": "10.0.0.0/16"}))["Vpc"]["VpcId"].take();
    let is_listed = || ask("ec2:DescribeVpcs", json!({})).contains(vpc.as_str().unwrap());
    assert_eq!([is_listed(), is_listed()], [true, false]);
    assert!(ask("ec2:CreateRouteTable", json!({"VpcId": vpc})).contains("InvalidVpcID.NotFound"));
    let role = json!({"RoleName": "a", "AssumeRolePolicyDocument": "{}"});
    account.call("iam:CreateRole", role.clone());
    assert!(ask("iam:GetRole", json!({"RoleName": "a"})).contains("NoSuchEntity"));
    assert!(ask("iam:CreateRole", role).contains("EntityAlreadyExists"));
    account.call("iam:CreateInstanceProfile", json!({"InstanceProfileName": "a"}));
    let data = json!({"ImageId": "ami-12c6146b", "InstanceType": "t3.micro", "IamInstanceProfile": {"Name": "a"}});
    account.call("ec2:CreateLaunchTemplate", json!({"LaunchTemplateName": "nodes", "LaunchTemplateData": data}));
    let group = json!({"AutoScalingGroupName": "a", "MinSize": 0, "MaxSize": 0, "LaunchTemplate": {"LaunchTemplateName": "nodes"}});
    assert!(ask("autoscaling:CreateAutoScalingGroup", group).contains("Invalid IAM Instance Profile"));
    account.note("lag", 0.001.into());
    assert!(is_listed());
}
