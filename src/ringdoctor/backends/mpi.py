"""MPI, whose ranks and connections ringdoctor does not know."""

from ringdoctor.backends.backend import Backend


class Mpi(Backend):
    name = "mpi"
    label = "MPI"
    why_unchecked = "MPI is not supported, so these hosts were only checked as a TCP ring"
