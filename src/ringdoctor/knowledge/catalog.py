"""Every kind of finding, causes before their echoes. docs/findings.md is generated from it."""

from ringdoctor.knowledge.kinds.gpu import GPU_CAUSES, GPU_ECHOES, GPU_LOST
from ringdoctor.knowledge.kinds.jaccl import JACCL_CAUSES, JACCL_ECHOES
from ringdoctor.knowledge.kinds.ring import RANK_CAUSES, RING_ECHOES
from ringdoctor.knowledge.kinds.setup import RISKS, SETUP

CATALOG = {
    kind.id: kind
    for kind in (
        *GPU_LOST,
        *SETUP,
        *JACCL_CAUSES,
        *GPU_CAUSES,
        *RANK_CAUSES,
        *GPU_ECHOES,
        *JACCL_ECHOES,
        *RING_ECHOES,
        *RISKS,
    )
}

LOCAL_NETWORK = (
    "On macOS 15 and newer, Local Network privacy gives errno 65 or 60 to a job under tmux, a "
    "LaunchAgent, a third-party terminal or an app, or one whose SSH session has ended. ping, nc "
    "and a probe over SSH can pass all the same. On the dialling Mac, allow the app or its Python "
    "in System Settings > Privacy & Security > Local Network, or start the job from Terminal."
)
