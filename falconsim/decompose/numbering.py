"""Numbering by first use, which makes equal sub-tasks on different servers and rails look equal."""

from falconsim.decompose.state import Coordinator, Numbers, SubTask
from falconsim.kernels.jit import compiled, inlined
from falconsim.kernels.layout import NONE


@inlined
def restart(numbers: Numbers) -> None:
    """Forget all numbers."""
    numbers.size.stamp += 1
    numbers.size.links = 0
    numbers.size.switches = 0
    numbers.size.connections = 0


@inlined
def number_switch(numbers: Numbers, switch: int) -> int:
    """Return the number of a switch."""
    visit, size = numbers.switch_visits[switch], numbers.size
    if visit.stamp != size.stamp:
        visit.stamp = size.stamp
        visit.number = size.switches
        numbers.switch_order[size.switches] = switch
        size.switches += 1
    return visit.number


@inlined
def switch_number(numbers: Numbers, port: int) -> int:
    """Return the number of the switch that a port leads to, or NONE if it leads to a GPU."""
    switch = numbers.network.ports[port].to_switch
    return NONE if switch == NONE else number_switch(numbers, switch)


@inlined
def port_number(numbers: Numbers, port: int) -> int:
    """Return the number of a port. A link's first direction gets an even one."""
    visit, size = numbers.link_visits[port >> 1], numbers.size
    if visit.stamp != size.stamp:
        visit.stamp = size.stamp
        visit.number = size.links
        numbers.port_order[size.links] = port
        size.links += 1
        switch_number(numbers, port)
        switch_number(numbers, port ^ 1)
    return 2 * visit.number + (port ^ numbers.port_order[visit.number])


@inlined
def connection_number(numbers: Numbers, connection: int) -> int:
    """Return the number of a connection."""
    visit, size = numbers.connection_visits[connection], numbers.size
    if visit.stamp != size.stamp:
        visit.stamp = size.stamp
        visit.number = size.connections
        size.connections += 1
    return visit.number


@compiled
def number_subtask(coordinator: Coordinator, subtask: SubTask) -> None:
    """Number the links and switches of a sub-task's operations, in the order of their starts."""
    restart(coordinator.numbers)
    r = subtask.first
    while r != NONE:
        footprint = coordinator.footprints[coordinator.running[r].shape]
        for i in range(footprint.first_port, footprint.first_port + footprint.links):
            port_number(coordinator.numbers, coordinator.footprint_ports[i])
        r = coordinator.running[r].next
