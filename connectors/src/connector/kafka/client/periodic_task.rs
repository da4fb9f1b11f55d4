//! Runs a job every second on a thread of its own.
//!
//! Requests may hang while a broker is down, so those that are made in the background must not hold up the rows.

use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, TryRecvError, bounded};
use weir_exec::{Error, Result};

const PERIOD: Duration = Duration::from_secs(1);
/// How long a drop waits for the thread. One that still hangs in a request is then left to end by itself.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(2);

/// The handle of the thread. Dropping it stops the thread.
pub(crate) struct PeriodicTask {
    /// A message on this channel wakes the thread, and dropping the sender ends it.
    waker: Option<Sender<()>>,
    /// Nothing is sent on this channel. It disconnects once the thread has dropped its job.
    ended: Receiver<()>,
}

impl PeriodicTask {
    /// Runs `job` at once, then every second and whenever the thread is woken.
    pub(crate) fn spawn(name: &str, mut job: impl FnMut() + Send + 'static) -> Result<PeriodicTask> {
        let (waker, woken) = bounded::<()>(1);
        let (running, ended) = bounded::<()>(0);
        let work = move || {
            job();
            while woken.recv_timeout(PERIOD) != Err(RecvTimeoutError::Disconnected) {
                job();
            }
            drop(job);
            drop(running);
        };
        weir_exec::spawn(name, work)?;
        Ok(PeriodicTask { waker: Some(waker), ended })
    }

    /// Fails if the thread has died. While this handle lives, only a panic ends the thread.
    pub(crate) fn check_alive(&self) -> Result<()> {
        if self.ended.try_recv() == Err(TryRecvError::Disconnected) {
            return Err(Error::Internal("a thread that talks to Kafka in the background has gone".into()));
        }
        Ok(())
    }

    /// Has the job run now, without waiting for it.
    pub(crate) fn wake(&self) {
        if let Some(waker) = &self.waker {
            // A full channel means that the thread is about to wake anyway.
            let _ = waker.try_send(());
        }
    }
}

impl Drop for PeriodicTask {
    fn drop(&mut self) {
        self.waker = None;
        let _ = self.ended.recv_timeout(SHUTDOWN_WAIT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_is_alive_until_its_job_panics() {
        let (release, released) = bounded::<()>(0);
        let task = PeriodicTask::spawn("test", move || released.recv().expect("the job fails")).unwrap();
        assert!(task.check_alive().is_ok());

        drop(release);
        assert!(task.ended.recv().is_err());
        assert!(matches!(task.check_alive(), Err(Error::Internal(_))));
    }
}
