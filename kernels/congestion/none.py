"""No congestion control: flows send at line rate."""

from falconsim.kernels.congestion.api import Traits

TRAITS = Traits(window="none", acks_pausable=False, each_ack=False, reads_marks=False, shifts=True, marks_only=True)
