"""Every interface gets an address of its own. moto draws any of the subnet's, reserved or taken."""
# mypy: disable-error-code="import-not-found"

from typing import Any

from moto.ec2.models.elastic_network_interfaces import NetworkInterfaceBackend

PLAIN_CREATION = NetworkInterfaceBackend.create_network_interface


def last_free(ec2: Any, subnet: Any) -> str:
    """An instance that is launched without an interface gets its address from the other end."""
    taken = {interface.private_ip_address for interface in ec2.enis.values() if interface.subnet is subnet}
    usable = (str(subnet.cidr[-back]) for back in range(2, subnet.cidr.num_addresses - 3))
    return next(address for address in usable if address not in taken)


def create(ec2: Any, subnet: Any, private_ip_address: Any, private_ip_addresses: Any = None, *more: Any, **named: Any) -> Any:
    subnet = ec2.get_subnet(subnet) if isinstance(subnet, str) else subnet
    if not private_ip_address and not private_ip_addresses:
        private_ip_address = last_free(ec2, subnet)
    return PLAIN_CREATION(ec2, subnet, private_ip_address, private_ip_addresses, *more, **named)


NetworkInterfaceBackend.create_network_interface = create
