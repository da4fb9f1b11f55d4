//! A thread for requests that may hang while a broker is away, and so must not hold up the rows.

use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use weir_exec::Result;

const PERIOD: Duration = Duration::from_secs(1);
/// After this, a thread that hangs in a request is left to end by itself.
const PARTING_WAIT: Duration = Duration::from_secs(2);

pub struct Worker {
    /// Dropping it ends the thread.
    alarm: Option<Sender<()>>,
    /// Nothing is ever sent: it disconnects once the thread has let go of its job.
    ended: Receiver<()>,
}

impl Worker {
    /// Does `job` at once, then every second and whenever it is woken.
    pub fn spawn(name: &str, mut job: impl FnMut() + Send + 'static) -> Result<Worker> {
        let ((alarm, woken), (running, ended)) = (bounded::<()>(1), bounded::<()>(0));
        let work = move || {
            job();
            while woken.recv_timeout(PERIOD) != Err(RecvTimeoutError::Disconnected) {
                job();
            }
            drop(job);
            drop(running);
        };
        weir_exec::spawn(name, work)?;
        Ok(Worker { alarm: Some(alarm), ended })
    }

    pub fn wake(&self) {
        if let Some(alarm) = &self.alarm {
            // A full channel means that it is about to wake anyway.
            let _ = alarm.try_send(());
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.alarm = None;
        let _ = self.ended.recv_timeout(PARTING_WAIT);
    }
}
