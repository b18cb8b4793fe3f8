"""What the first release collected, since its bundles do not say. This never changes."""

_NAMES = """
    arp banner canary canary-clients connection crash-reports dial examination exo-log fabrics
    file firewall firewall-app gpu-clients group-file hostfile ibv_devices ibv_devinfo ifconfig
    ioreg ip-addr ip-neigh ip-route listen log-size lsof lsof-files lsof-listen meminfo mlx
    mlx-release netstat nettop networksetup note nvidia-smi panic-reports pmset powermetrics probe
    probe-run proc ps ps-env ps-states ps-threads py-spy rdma_ctl resolve ring-file route skip ss
    ss-listen stacks stderr sw_vers sysctl sysfs-net threads thunderbolt uname unkillable
    vital-skip vm_stat
"""
FIRST_RELEASE_SOURCES = frozenset(_NAMES.split())
