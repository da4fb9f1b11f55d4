//! Runs the interpreter, and reads and writes its pipes with a time limit.
//!
//! The process leads a process group of its own. So Ctrl-C at a terminal does not reach it, and whatever it has started
//! can be killed with it. If weir itself is killed, the watchdog in `worker.py` does that.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::output::PrintedOutput;

const WORKER_SCRIPT: &str = include_str!("worker.py");
/// The script travels in the environment, so that `ps` shows a short command.
const SCRIPT_VARIABLE: &str = "WEIR_PYTHON_WORKER";
/// Runs the script. It first takes the current folder off the module path, where a `json.py` would hide Python's own.
const BOOTSTRAP: &str = "import os, sys; sys.path[:] = filter(None, sys.path); \
                         exec(compile(os.environ.pop('WEIR_PYTHON_WORKER'), '<weir worker>', 'exec'))";
/// These limit libraries' own thread pools, since weir already runs a worker on each core. Arrow, OpenBLAS, MKL and
/// PyTorch all obey the first.
const THREAD_VARIABLES: [&str; 3] = ["OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "POLARS_MAX_THREADS"];
/// The most that Linux allows by default. A whole request then fits, and is written without waiting.
#[cfg(target_os = "linux")]
const PIPE_BYTES: libc::c_int = 1 << 20;
/// How often a wait checks that the process still lives. Its children may keep its pipes open after it has died.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long a process that has closed its pipes is given to exit.
const EXIT_GRACE: Duration = Duration::from_secs(5);
/// How long a process that hangs is given to print its stack.
const STACK_GRACE: Duration = Duration::from_millis(300);

/// A running interpreter. Reading and writing fail with `TimedOut` once they have waited for `time_left` in all.
pub(super) struct Process {
    child: Child,
    requests: ChildStdin,
    replies: ChildStdout,
    output: PrintedOutput,
    pub time_left: Duration,
}

impl Process {
    pub(super) fn spawn(interpreter: &Path, file: &Path) -> io::Result<Process> {
        let (printed, stderr) = io::pipe()?;
        let output = PrintedOutput::follow(printed)?;

        let mut command = Command::new(interpreter);
        command.args(["-u", "-c", BOOTSTRAP]).arg(file).env(SCRIPT_VARIABLE, WORKER_SCRIPT);
        for variable in THREAD_VARIABLES.into_iter().filter(|variable| std::env::var_os(variable).is_none()) {
            command.env(variable, "1");
        }
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr).process_group(0).spawn()?;

        let requests = child.stdin.take().expect("standard input is piped");
        let replies = child.stdout.take().expect("standard output is piped");
        let process = Process { child, requests, replies, output, time_left: Duration::ZERO };
        prepare_pipe(process.requests.as_raw_fd())?;
        prepare_pipe(process.replies.as_raw_fd())?;
        Ok(process)
    }

    /// Waits until `pipe` is ready for the `events` of `poll`.
    fn wait_for(&mut self, pipe: RawFd, events: libc::c_short) -> io::Result<()> {
        loop {
            let has_exited = self.child.try_wait()?.is_some();
            let started = Instant::now();
            let mut watched = libc::pollfd { fd: pipe, events, revents: 0 };
            // SAFETY: `watched` is one valid entry, which lives until the call returns.
            let ready = unsafe { libc::poll(&mut watched, 1, POLL_INTERVAL.as_millis() as libc::c_int) };
            // Time for which weir was suspended, as by Ctrl-Z, is not held against the process.
            self.time_left = self.time_left.saturating_sub(started.elapsed().min(POLL_INTERVAL));
            if ready > 0 {
                return Ok(());
            }
            if has_exited {
                return Err(ErrorKind::BrokenPipe.into());
            }
            if self.time_left.is_zero() {
                return Err(ErrorKind::TimedOut.into());
            }
        }
    }

    /// Says how a process has ended that no longer answers, or None if it lives on.
    pub(super) fn exit_status(&mut self) -> Option<ExitStatus> {
        let started = Instant::now();
        while matches!(self.child.try_wait(), Ok(None)) && started.elapsed() < EXIT_GRACE {
            sleep(Duration::from_millis(5));
        }
        self.child.try_wait().ok().flatten()
    }

    /// Makes a process that hangs print where it stands.
    pub(super) fn request_stack(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            // SAFETY: `kill` touches no memory, and the id is still that of our child, which has not been reaped.
            unsafe { libc::kill(self.child.id() as libc::pid_t, libc::SIGUSR1) };
            sleep(STACK_GRACE);
        }
    }

    /// Kills the process, and returns the end of what it has printed.
    pub(super) fn kill(&mut self) -> String {
        if let Ok(None) = self.child.try_wait() {
            // SAFETY: `killpg` touches no memory, and the group is still that of our child, which has not been reaped.
            unsafe { libc::killpg(self.child.id() as libc::pid_t, libc::SIGKILL) };
            _ = self.child.kill();
            _ = self.child.wait();
        }
        self.output.finish()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Read for Process {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.replies.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.wait_for(self.replies.as_raw_fd(), libc::POLLIN)?;
                }
                outcome => return outcome,
            }
        }
    }
}

impl Write for Process {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.requests.write(bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.wait_for(self.requests.as_raw_fd(), libc::POLLOUT)?;
                }
                outcome => return outcome,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Makes weir's end of a pipe non-blocking, and the pipe large. A system that refuses the size only costs speed.
fn prepare_pipe(pipe: RawFd) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    // SAFETY: the descriptor is open, and this command takes an integer.
    unsafe {
        libc::fcntl(pipe, libc::F_SETPIPE_SZ, PIPE_BYTES);
    }
    // SAFETY: the descriptor is open, and this command takes an integer.
    let outcome = unsafe { libc::fcntl(pipe, libc::F_SETFL, libc::O_NONBLOCK) };
    if outcome < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
