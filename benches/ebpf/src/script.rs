//! The bpftrace script.
//!
//! Each thread that is followed has a stack of [`Phase`]s, four bits each, in `@stack`. Every probe
//! charges the time since the thread's last one to the phase on top. Only totals leave the kernel,
//! so there is no buffer to overflow:
//!
//! | Map | Key | Value |
//! |---|---|---|
//! | `@started`, `@ran` | | When the runtime was executed, and when it first called the guest |
//! | `@ns` | phase | Time, less that of the syscalls below |
//! | `@calls`, `@call_ns`, `@returned` | syscall, is a helper's | Count, time, sum of results |
//! | `@host_calls`, `@host_ns` | index of the probe | Count, and time with syscalls |
//! | `@passed` | syscall, address after it | Count, in [`for_check`] |
//! | `@misread` | | Calls whose registers [`for_check`] could not find |

use super::probes::{Probe, Probes};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    /// Not 0, which is the stack of a thread that is not followed.
    Other = 1,
    Load,
    Compile,
    Instantiate,
    // These last three are the run, whose syscalls are counted.
    Wasm,
    Host,
    /// A thread or a native program that a host function has started, while it is outside Wasm.
    Helper,
}

const OTHER: u8 = Phase::Other as u8;
const INSTANTIATE: u8 = Phase::Instantiate as u8;
const WASM: u8 = Phase::Wasm as u8;
const HOST: u8 = Phase::Host as u8;
const HELPER: u8 = Phase::Helper as u8;

const CLONE_VM: u32 = 0x100;
/// Recent kernels fire a return probe through a syscall of this number, which is not the program's.
const SYS_URETPROBE: u32 = 335;

const CHARGE: &str = "
    $now = nsecs;
    $phase = @stack[tid] & 15;
    @ns[$phase] = sum($now - @since[tid]);
    @since[tid] = $now;";

/// Recognises the instructions with which Thinwall passes a call on, by the mark that its signal
/// handler goes by: r13 points to their start, 11 bytes before the end of `syscall`.
///
/// bpftrace gives a tracepoint no registers. Linux saves them at the top of the thread's 16 KiB
/// kernel stack, or 16 bytes lower if it is built for FRED. 0x33 is user space's code segment.
const NOTE_PASSED: &str = "
    $top = (uint64)curtask->stack + 16384;
    $regs = (struct pt_regs *)($top - sizeof(struct pt_regs));
    if ($regs->cs != 0x33) { $regs = (struct pt_regs *)($top - 16 - sizeof(struct pt_regs)); }
    if ((int64)$regs->orig_ax != args->id) { @misread = count(); }
    if ($regs->ip - $regs->r13 == 11) { @passed[args->id, $regs->ip] = count(); }";

/// `name` is that of the binary, which is in bpftrace's working directory.
pub(super) fn for_view(name: &str, probes: &Probes) -> String {
    [processes(name), functions(name, probes), syscalls("")].concat()
}

pub(super) fn for_check(name: &str, probes: &Probes) -> String {
    [processes(name), functions(name, probes), syscalls(NOTE_PASSED)].concat()
}

/// Follows the runtime from its `execve`, and then its threads and children. A forked child
/// carries on in its parent's phase.
fn processes(name: &str) -> String {
    format!(
        r#"
tracepoint:sched:sched_process_exec /comm == "{name}" || @stack[(uint64)args->old_pid]/ {{
    if (!@started) {{ @started = nsecs; }}
    @stack[tid] = (uint64)(@ran ? {HELPER} : {OTHER});
    @since[tid] = nsecs;
}}
tracepoint:task:task_newtask /@stack[tid]/ {{
    $stack = @stack[tid];
    if (args->clone_flags & {CLONE_VM}) {{
        $stack = (uint64)(($stack & 15) >= {WASM} ? {HELPER} : {OTHER});
    }}
    @stack[(uint64)args->pid] = $stack;
    @since[(uint64)args->pid] = nsecs;
}}
tracepoint:sched:sched_process_exit /@stack[tid]/ {{
    if (!@entered[tid]) {{ {CHARGE} }}
    delete(@stack[tid]);
    delete(@since[tid]);
    delete(@entered[tid]);
    delete(@number[tid]);
    delete(@is_helper[tid]);
}}"#
    )
}

fn functions(name: &str, probes: &Probes) -> String {
    let clause = |(index, Probe { phase, addresses, wasi_function }): (usize, &Probe)| {
        let (mut enter, mut leave) = (String::new(), String::new());
        match phase {
            // Wasmtime runs code of its own to initialise an instance.
            Phase::Wasm => {
                enter += &format!(
                    "if ($phase != {INSTANTIATE}) {{
                        $phase = {WASM};
                        if (!@ran) {{ @ran = $now; }}
                    }}"
                );
            }
            Phase::Host => {
                enter += &format!(
                    "if ($phase == {WASM}) {{ $phase = {HOST}; @host_calls[{index}] = count(); }}"
                );
            }
            // What a guest's threads and its `execve` need later is not start-up.
            _ => enter += &format!("if (!@ran) {{ $phase = {}; }}", *phase as u8),
        }
        if wasi_function.is_some() {
            enter += " @called[tid] = $now;";
            leave += &format!(
                "if ($phase == {HOST}) {{ @host_ns[{index}] = sum($now - @called[tid]); }}"
            );
        }
        let [entries, returns] = ["uprobe", "uretprobe"].map(|kind| {
            Vec::from_iter(addresses.iter().map(|at| format!("{kind}:./{name}:{at:#x}"))).join(",")
        });
        format!(
            "
{entries} /@stack[tid]/ {{ {CHARGE}
    {enter}
    @stack[tid] = (@stack[tid] << 4) | $phase;
}}
{returns} /@stack[tid] > 15/ {{ {CHARGE}
    {leave}
    @stack[tid] = @stack[tid] >> 4;
}}"
        )
    };
    probes.0.iter().enumerate().map(clause).collect()
}

/// A call is counted as it is entered, since some never return.
fn syscalls(on_entry: &str) -> String {
    format!(
        "
tracepoint:raw_syscalls:sys_enter /(@stack[tid] & 15) >= {WASM} && args->id != {SYS_URETPROBE}/ {{
    {CHARGE}
    @entered[tid] = $now;
    @number[tid] = args->id;
    @is_helper[tid] = (uint64)($phase == {HELPER});
    @calls[@number[tid], @is_helper[tid]] = count();
    {on_entry}
}}
tracepoint:raw_syscalls:sys_exit /@entered[tid]/ {{
    $now = nsecs;
    @call_ns[@number[tid], @is_helper[tid]] = sum($now - @entered[tid]);
    if (args->ret > 0) {{ @returned[@number[tid], @is_helper[tid]] = sum(args->ret); }}
    @entered[tid] = 0;
    @since[tid] = $now;
}}
"
    )
}
