"""Values printed in a tool's layout come back as they were."""

import json
from ipaddress import IPv4Interface

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from ringdoctor.cluster.model import Endpoint
from ringdoctor.parse import gpu, interfaces, probes, processes, routes, sockets, system
from ringdoctor.parse.crashes import parse_crash
from ringdoctor.parse.log import parse_log
from ringdoctor.parse.mlx_info import MlxInfo, parse_mlx_info
from ringdoctor.parse.stacks import parse_dumps
from ringdoctor.parse.thunderbolt import parse_ibv_devinfo, parse_thunderbolt
from tests.parse.support import seeded

ADDRESSES = st.ip_addresses(v=4).map(str)
ENDPOINTS = st.builds(Endpoint, ADDRESSES, st.integers(1, 65535))
COUNTS = st.integers(0, 2**63)
PIDS = st.integers(1, 99999)
NAMES = st.text("abXY09 :.-()", min_size=1, max_size=15).filter(lambda n: n == " ".join(n.split()))
SYMBOLS = st.lists(st.text("abc_:<>", min_size=1, max_size=12), min_size=1, max_size=8)
OCTETS = st.lists(st.integers(0, 255), min_size=6, max_size=6)
STATES = st.sampled_from(["ESTABLISHED", "CLOSE_WAIT", "FIN_WAIT_2", "SYN_SENT"])


@seeded()
@given(ENDPOINTS, ENDPOINTS, STATES, COUNTS, COUNTS, PIDS, NAMES)
def test_every_tool_gives_the_same_socket(local, peer, state, queued, sent, pid, name):
    dotted = " ".join(f"{end.address}.{end.port}" for end in (local, peer))
    netstat = sockets.parse_netstat(
        "Proto Recv-Q Send-Q (state) rxbytes txbytes rhiwat shiwat process:pid state\n"
        f"tcp4 0 {queued} {dotted} {state} 0 {sent} 1 1 {name}:{pid} 1 2 3 4 5 6 7 8\n"
    )
    lsof = sockets.parse_lsof_sockets(
        f"p{pid}\nc{name}\nf3\nn{local}->{peer}\nTST={state}\nTQR=0\nTQS={queued}\n"
    )
    ss = sockets.parse_ss(
        f"State\n{state.replace('_', '-')} 0 {queued} {local} {peer} "
        f'users:(("{name}",pid={pid},fd=3))\n\t rto:200 bytes_acked:{sent}\n'
    )
    nettop = sockets.parse_nettop(f"tcp4 {local}<->{peer},0,{sent},\n")
    found = {
        (s.local, s.peer, s.state, s.send_queue, s.pid, s.process) for s in netstat + lsof + ss
    }
    assert found == {(local, peer, state, queued, pid, name)}
    assert [socket.sent_bytes for socket in netstat + ss + nettop] == [sent] * 3


@seeded()
@given(ADDRESSES, st.integers(0, 32), st.integers(68, 65535), OCTETS)
def test_both_systems_give_the_same_interface_and_neighbour(address, prefix, mtu, octets):
    wanted = IPv4Interface((address, prefix))
    mac = ":".join(f"{octet:02x}" for octet in octets)
    inet = {"family": "inet", "local": address, "prefixlen": prefix}
    link = {"ifname": "en0", "flags": [], "mtu": mtu, "address": mac, "addr_info": [inet]}
    found = interfaces.parse_ip_addr(json.dumps([link])) + interfaces.parse_ifconfig(
        f"en0: flags=1<UP> mtu {mtu}\n\tether {mac} \n"
        f"\tinet {address} netmask {int(wanted.netmask):#x}\n"
    )
    assert {(i.addresses, i.mtu, i.mac) for i in found} == {((wanted,), mtu, mac)}
    short = ":".join(f"{octet:x}" for octet in octets)
    arp = routes.parse_arp(f"? ({address}) at {short} on en0 ifscope [ethernet]\n")
    neigh = routes.parse_ip_neigh(json.dumps([{"dst": address, "dev": "en0", "lladdr": mac}]))
    assert arp == neigh == [routes.Neighbour(address, mac, "en0")]


@seeded()
@given(PIDS, NAMES, st.integers(0, 10**8))
def test_both_systems_give_the_same_cpu_time(pid, name, hundredths):
    clock = f"{hundredths // 6000:3}:{hundredths % 6000 / 100:05.2f}"
    ps = processes.parse_ps_threads(f"USER\nop {pid} ?? 0.0 R 31T   0:00.00 {clock} {name}\n")
    stat = f"{pid} ({name}) R {'0 ' * 10}{hundredths} {'0 ' * 10}"
    proc = processes.parse_proc_states({f"/proc/{pid}/task/{pid}/stat": stat})
    assert [round(table[pid].threads[0].user_s * 100) for table in (ps, proc)] == [hundredths] * 2


@seeded()
@given(PIDS, NAMES, st.integers(0, 400 * 86400))
def test_ps_gives_a_process_and_its_age(pid, command, age_s):
    days, hours = divmod(age_s // 3600, 24)
    clock = f"{days:02}-" * bool(days) + f"{hours:02}:" * bool(days or hours)
    clock += f"{age_s // 60 % 60:02}:{age_s % 60:02}"
    assert processes.parse_ps_processes(f"{pid:5} 1 {clock} {command}\n") == [
        processes.Process(pid, 1, age_s, command)
    ]
    assert processes.parse_ps_states(f"{pid:5} S+ {clock}\n") == {pid: ("S", age_s)}


@seeded()
@given(st.integers(1, 2**30), st.integers(0, 2**20))
def test_both_systems_give_the_same_memory(total_mib, swap_mib):
    mac = f"hw.memsize: {total_mib << 20}\nvm.swapusage: total = 1M  used = {swap_mib}.00M\n"
    linux = f"MemTotal: {total_mib << 10} kB\nSwapTotal: {swap_mib << 10} kB\nSwapFree: 0 kB\n"
    wanted = system.Memory(total_mib << 20, swap_mib << 20, under_pressure=False)
    assert system.parse_mac_memory(mac) == system.parse_linux_memory({"meminfo": linux}) == wanted


@seeded()
@given(NAMES, st.integers(0, 100), st.integers(0, 4000), st.integers(0, 900))
def test_gauges_come_back(name, percent, mhz, watts):
    ioreg = f'"model" = "{name}"\n"Device Utilization %"={percent}'
    power = f"GPU HW active frequency: {mhz} MHz\nGPU Power: {watts * 1000} mW\n"
    assert gpu.parse_ioreg(ioreg) == gpu.Gauge(name, percent)
    assert gpu.parse_powermetrics(power) == gpu.Gauge("", None, mhz, watts * 1000)
    assert gpu.parse_nvidia_smi(f"{name}, {percent}, {mhz}, {watts}.00\n") == gpu.Gauge(
        name, percent, mhz, watts * 1000
    )


@seeded()
@given(st.dictionaries(st.integers(1, 9), st.booleans(), min_size=1))
def test_cables_and_their_ports_come_back(cabled):
    buses = [
        {
            "domain_uuid_key": f"own-{n}",
            "receptacle_1_tag": {"receptacle_id_key": str(n)},
            "_items": [{"domain_uuid_key": "peer"}] * up,
        }
        for n, up in cabled.items()
    ]
    found = parse_thunderbolt(json.dumps({"SPThunderboltDataType": buses}))
    assert {int(port.number): bool(port.peer_uuid) for port in found} == cabled
    states = {f"rdma_en{n}": "PORT_ACTIVE" if up else "PORT_DOWN" for n, up in cabled.items()}
    text = "".join(f"hca_id:\t{name}\n\t\tstate:\t{state} (1)\n" for name, state in states.items())
    assert parse_ibv_devinfo(text) == states


@seeded()
@given(SYMBOLS)
def test_every_sampler_gives_the_same_frames(symbols):
    sample = [f"+ {'  ' * n}9 {name}  (in lib) + 4" for n, name in enumerate(symbols)]
    pystack = [f'(C) File "???", line 0, in {name} (/lib.so)' for name in symbols]
    gdb = [f"#{n}  0x1f in {name} () from /lib.so" for n, name in enumerate(reversed(symbols))]
    for lines in (sample, pystack, gdb):
        (dump,) = parse_dumps("\n".join(lines))
        assert [thread.frames for thread in dump.threads] == [tuple(symbols)]
    threads = [{}, {"frames": [{"symbol": name} for name in symbols]}]
    report = {"exception": {"signal": "SIGBUS"}, "faultingThread": 1, "threads": threads}
    assert parse_crash("{}\n" + json.dumps(report)).frames == tuple(symbols)


@seeded()
@given(st.lists(ENDPOINTS, min_size=1, max_size=6), st.integers(0, 5), st.integers(-64, 255))
def test_a_log_gives_its_placement_and_exit(ring, rank, code):
    log = parse_log(
        f"rank {rank} hostfile: /tmp/h.json hosts: {json.dumps(list(map(str, ring)))}\n"
        f"[WARN] Node with rank {rank} exited with code {code}\n"
    )
    assert [(p.rank, p.ring) for p in log.placements] == [(rank, tuple((e,) for e in ring))]
    assert [(exit.rank, exit.code) for exit in log.exits] == [(rank, code)]


@seeded()
@given(st.text(), st.text(), COUNTS)
def test_what_our_own_programs_print_comes_back(first, second, count):
    for parse, value in (
        (parse_mlx_info, MlxInfo(first, error=second)),
        (system.parse_greeting, system.Greeting(first, second, {first: second})),
        (probes.parse_dial, probes.Dial(first, second)),
        (probes.parse_probe_event, probes.ProbeEvent(first, wrong=count)),
    ):
        assert parse(json.dumps(msgspec.to_builtins(value))) == value
