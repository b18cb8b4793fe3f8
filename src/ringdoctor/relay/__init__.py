"""The processes between `watch` and its command. They use the standard library alone.

    watch ── relay ── leader ── command

The relay copies the command's output and owns its terminal, so the command outlives `watch`.
The leader heads the command's session and does for it what a shell would.
"""
