//! lua.wasm, on scripts whose results are known.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use xtask::process::CommandExt;

use crate::running::{Running, run};
use crate::{Report, Thinwall};

const SIGPIPE: i32 = 13;

pub(super) struct Lua {
    pub(super) module: PathBuf,
}

/// What one case needs to run a script.
struct Case<'a> {
    thinwall: &'a Thinwall,
    module: &'a Path,
    dir: &'a Path,
}

impl Case<'_> {
    fn lua(&self, options: &[&str], script: &str) -> Result<Command> {
        fs::write(self.dir.join("script.lua"), script)?;
        let mut command =
            self.thinwall.run(self.dir, &[&["--linux"], options].concat(), self.module);
        command.arg("script.lua");
        Ok(command)
    }
}

impl Lua {
    pub(super) fn run(&self, thinwall: &Thinwall, report: &mut Report) {
        let mut case = |name: &str, check: fn(&Case) -> Result<()>| {
            report.case(&format!("lua {name}"), |dir| {
                check(&Case { thinwall, module: &self.module, dir })
            });
        };
        case("gets its arguments", arguments);
        case("gets the environment that it is given, and no more", environment);
        case("copies binary data from one pipe to another", pipes);
        case("answers a line before its input ends", dialogue);
        case("has its output flushed when main returns", unflushed_output);
        case("dies of SIGPIPE when its reader leaves", broken_pipe);
        case("writes, seeks, renames and removes files", files);
        case("recurses through C on more than 64 KiB of stack", deep_recursion);
        case("exits with its own status", exit_codes);
        case("reports an uncaught error", uncaught_error);
        case("catches errors with pcall and xpcall", caught_errors);
        case("recovers from overflowing either of its stacks", overflows);
        case("yields from coroutines, and through pcall", coroutines);
        case("raises 100,000 errors and yields as often", many_jumps);
        case("is stopped in an endless loop", |case| deadline(case, "while true do end"));
        case("is stopped in a blocked read", |case| deadline(case, "io.read()"));

        // Times depend on the machine and on the build, so they decide nothing.
        let guest = thinwall.run(Path::new("."), &["--linux"], &self.module);
        println!("\nmedian time to start and end Lua, with a warm cache:");
        for (name, command) in [("lua.wasm", guest), ("lua5.4", Command::new("lua5.4"))] {
            match startup_time(command) {
                Ok(time) => println!("  {name:<9}{:>7.2} ms", time.as_secs_f64() * 1e3),
                Err(error) => println!("  {name:<9}not measured: {error}"),
            }
        }
    }
}

fn arguments(case: &Case) -> Result<()> {
    let args = ["plain", "two  words", "", "naïve 日本語 🦀", "--linux", "line\nbreak", "*"];
    let script = "for i = 0, #arg do io.write('<', arg[i], '>') end";
    let expected = format!("<script.lua><{}>", args.join("><"));
    run(case.lua(&[], script)?.args(args), "")?.exits(0)?.prints(expected)
}

fn environment(case: &Case) -> Result<()> {
    fs::write(case.dir.join("vars"), "FIRST=from a file\nSECOND=2\n")?;
    let options = ["--env", "TEXT=a=b ü", "--env", "EMPTY=", "--env-file", "vars"];
    let script = "for _, name in ipairs(arg) do print(os.getenv(name)) end";
    let mut lua = case.lua(&options, script)?;
    lua.args(["TEXT", "EMPTY", "FIRST", "SECOND", "HOST_ONLY"]).env("HOST_ONLY", "leaked");
    run(&mut lua, "")?.exits(0)?.prints("a=b ü\n\nfrom a file\n2\nnil\n")
}

fn pipes(case: &Case) -> Result<()> {
    // Many times a pipe's capacity, with a period that divides no buffer's size.
    let data: Vec<u8> = (0..=u8::MAX).chain([0]).cycle().take(3_000_000).collect();
    let script = "for block in io.lines(nil, 5000) do io.write(block) end io.stderr:write('done')";
    let finished = run(&mut case.lua(&[], script)?, &data)?;
    finished.exits(0)?.prints(&data)?;
    finished.complains("done")
}

fn dialogue(case: &Case) -> Result<()> {
    let script = "for line in io.lines() do print(line:upper()) end print('end')";
    let mut lua = Running::start(&mut case.lua(&[], script)?)?;
    for word in ["one", "two"] {
        lua.send(&format!("{word}\n"))?;
        lua = lua.expect_line(&word.to_uppercase())?;
    }
    lua.close_stdin().wait()?.exits(0)?.prints("end\n")
}

fn unflushed_output(case: &Case) -> Result<()> {
    // `print` would flush each line.
    let script = "for i = 1, 200000 do io.write(i, '\\n') end io.write('no newline')";
    let lines: String = (1..=200_000).map(|i| format!("{i}\n")).collect();
    run(&mut case.lua(&[], script)?, "")?.exits(0)?.prints(lines + "no newline")
}

fn broken_pipe(case: &Case) -> Result<()> {
    // If the write merely fails, the script ends with status 0.
    let lua = Running::start(&mut case.lua(&[], "while io.write('y\\n') do end")?)?;
    let finished = lua.expect_line("y")?.close_stdout().wait()?;
    ensure!(finished.status.signal() == Some(SIGPIPE), "expected SIGPIPE{}", finished.postscript());
    ensure!(finished.stderr.is_empty(), "expected a silent end{}", finished.postscript());
    Ok(())
}

fn files(case: &Case) -> Result<()> {
    fs::write(case.dir.join("input"), "alpha\nbeta\n")?;
    let script = "
        local file = io.open('draft', 'w+')
        for line in io.lines('input') do file:write(line:upper(), ';') end
        print(file:seek('set', 2), file:read(3))
        file:seek('set')
        file:write('a')
        print(file:seek('end'), file:close())
        print(os.rename('draft', 'résultat'), os.remove('input'))
        io.open('résultat', 'a'):write('appended'):close()
        print(io.open('draft'))";
    run(&mut case.lua(&[], script)?, "")?
        .exits(0)?
        .prints("2\tPHA\n11\ttrue\ntrue\ttrue\nnil\tdraft: No such file or directory\t2\n")?;
    let written = fs::read_to_string(case.dir.join("résultat"))?;
    ensure!(written == "aLPHA;BETA;appended", "the file holds {written:?}");
    ensure!(!case.dir.join("input").exists(), "the removed file still exists");
    Ok(())
}

fn deep_recursion(case: &Case) -> Result<()> {
    // Lua allows 200 nested C calls. Each level here takes about 3 KiB of stack, and `gsub` needs
    // the buffer that it keeps there intact once the inner call returns.
    const DEPTH: usize = 180;
    let script = format!(
        "local function nest(depth)
             if depth == 0 then return 'core' end
             return (('<x>'):gsub('x', function() return nest(depth - 1) end))
         end
         io.write(nest({DEPTH}))"
    );
    let expected = format!("{}core{}", "<".repeat(DEPTH), ">".repeat(DEPTH));
    run(&mut case.lua(&[], &script)?, "")?.exits(0)?.prints(expected)
}

fn exit_codes(case: &Case) -> Result<()> {
    for (argument, code) in [("true", 0), ("false", 1), ("42, true", 42), ("255", 255), ("263", 7)]
    {
        let script = format!("io.write('before') os.exit({argument}) io.write('after')");
        run(&mut case.lua(&[], &script)?, "")?.exits(code)?.prints("before")?;
    }
    Ok(())
}

// Lua raises errors and yields by `longjmp`.

fn uncaught_error(case: &Case) -> Result<()> {
    let finished = run(&mut case.lua(&[], "print('before') error('raised') print('after')")?, "")?;
    finished.exits(1)?.prints("before\n")?;
    finished.complains("script.lua:1: raised")
}

fn caught_errors(case: &Case) -> Result<()> {
    let script = "
        print(pcall(error, 'plain', 0))
        print(select(2, pcall(error, {code = 7})).code)
        print(pcall(function() error(select(2, pcall(error, 'inner', 0)) .. ' outer', 0) end))
        print(xpcall(string.gsub, string.upper, 'x', 'x', function() error('through C', 0) end))
        print((load('x = = 1')), (pcall(function() return {} + 1 end)))
        print(pcall(function()
            local _ <close> = setmetatable({}, {__close = function(_, e) print('closed', e) end})
            error('leaving', 0)
        end))";
    run(&mut case.lua(&[], script)?, "")?.exits(0)?.prints(
        "false\tplain\n7\nfalse\tinner outer\nfalse\tTHROUGH C\nnil\tfalse\n\
         closed\tleaving\nfalse\tleaving\n",
    )
}

fn overflows(case: &Case) -> Result<()> {
    let script = "
        local function in_lua() return 1 + in_lua() end
        local function in_c() return (('x'):gsub('x', in_c)) end
        for _, recurse in ipairs{in_lua, in_c, in_lua, in_c} do
            print(select(2, pcall(recurse)):match('stack overflow'))
        end";
    run(&mut case.lua(&[], script)?, "")?.exits(0)?.prints("stack overflow\n".repeat(4))
}

fn coroutines(case: &Case) -> Result<()> {
    let script = "
        local co = coroutine.create(function(first)
            local inner = coroutine.wrap(function() for i = 1, 2 do coroutine.yield(i) end end)
            local second = coroutine.yield(first + inner())
            print(pcall(function() error(coroutine.yield(second + inner()), 0) end))
            error('last', 0)
        end)
        for _, value in ipairs{10, 20, 'sent', 0} do print(coroutine.resume(co, value)) end";
    run(&mut case.lua(&[], script)?, "")?.exits(0)?.prints(
        "true\t11\ntrue\t22\nfalse\tsent\nfalse\tlast\nfalse\tcannot resume dead coroutine\n",
    )
}

fn many_jumps(case: &Case) -> Result<()> {
    // Each jump that left the stack pointer lower would bring an overflow nearer.
    let script = "
        local sum = 0
        for i in coroutine.wrap(function() for i = 1, 100000 do coroutine.yield(i) end end) do
            sum = sum + select(2, pcall(error, i))
        end
        print(sum)";
    run(&mut case.lua(&[], script)?, "")?.exits(0)?.prints("5000050000\n")
}

fn deadline(case: &Case, stuck: &str) -> Result<()> {
    const TIMEOUT: Duration = Duration::from_millis(500);
    let option = format!("{}ms", TIMEOUT.as_millis());
    let mut lua = case.lua(&["--timeout", &option], &format!("print('started') {stuck}"))?;
    let spawned = Instant::now();
    // The line shows that the deadline found the guest stuck, not still starting.
    let lua = Running::start(&mut lua)?.expect_line("started")?;
    let started = Instant::now();
    lua.wait()?.exits(124)?;
    ensure!(spawned.elapsed() >= TIMEOUT, "stopped early, after {:?}", spawned.elapsed());
    ensure!(started.elapsed() < 10 * TIMEOUT, "stopped late, after {:?}", started.elapsed());
    Ok(())
}

fn startup_time(mut lua: Command) -> Result<Duration> {
    const RUNS: usize = 51;
    lua.args(["-e", "return"]);
    // The timed runs go without the threads that guard against a hang, so try one with them first.
    run(&mut lua, "")?.exits(0)?;
    lua.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut times = Vec::with_capacity(RUNS);
    for _ in 0..RUNS {
        let start = Instant::now();
        lua.run()?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[RUNS / 2])
}
