"""One connection over all of a GPU's planes.

The GPU's links to the fabric move to a NIC, which is a small switch behind a link as fast as all of them together. A
packet's entropy then chooses its plane as it chooses any other hop, and the ports keep their numbers.
"""

from dataclasses import replace

import numpy as np

from falconsim.kernels.layout import INNER_DELAY_PS
from falconsim.topologies.fabric import Fabric
from falconsim.topologies.graph import Kind


def join_planes(fabric: Fabric) -> Fabric:
    gpus = np.flatnonzero((fabric.kinds == Kind.GPU) & (fabric.links_to(Kind.SWITCH) > 1))
    if not len(gpus):
        return fabric
    nics, nic_of = len(fabric.kinds) + np.arange(len(gpus)), np.arange(len(fabric.kinds))
    nic_of[gpus] = nics
    source = np.where(fabric.kinds[fabric.target] == Kind.SWITCH, nic_of[fabric.source], fabric.source)
    ends = np.stack([gpus, nics], axis=1)
    return replace(
        fabric,
        names=(*fabric.names, *(f"{fabric.names[gpu]}.nic" for gpu in gpus)),
        kinds=np.concatenate([fabric.kinds, np.full(len(gpus), Kind.SWITCH, np.int8)]),
        gateways=np.concatenate([fabric.gateways, nics]),
        source=np.concatenate([source, ends.ravel()]),
        target=np.concatenate([source[np.arange(len(source)) ^ 1], ends[:, ::-1].ravel()]),
        rate_bps=np.concatenate([fabric.rate_bps, np.bincount(source, fabric.rate_bps)[nics].astype(int).repeat(2)]),
        delay_ps=np.concatenate([fabric.delay_ps, np.full(ends.size, INNER_DELAY_PS)]),
        loss_rate=np.concatenate([fabric.loss_rate, np.zeros(ends.size)]),
        bare=fabric.bare or fabric,
        nics=len(gpus),
    )
