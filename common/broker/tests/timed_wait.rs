//! The wait that librdkafka is linked with.

#![expect(unsafe_code, reason = "it is a function of the C library")]

use std::ffi::c_int;
use std::sync::mpsc;
use std::time::{Duration, SystemTime};

use libc::{PTHREAD_COND_INITIALIZER, PTHREAD_MUTEX_INITIALIZER, pthread_cond_t, pthread_mutex_t, timespec};

const THRD_TIMEDOUT: c_int = 4;

unsafe extern "C" {
    fn cnd_timedwait(condition: &mut pthread_cond_t, mutex: &mut pthread_mutex_t, deadline: &timespec) -> c_int;
}

#[test]
fn a_wait_ends_though_the_clock_was_set_back_by_an_hour_as_it_began() {
    let (sender, outcome) = mpsc::channel();
    std::thread::spawn(move || {
        let (mut condition, mut mutex) = (PTHREAD_COND_INITIALIZER, PTHREAD_MUTEX_INITIALIZER);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs().cast_signed();
        // SAFETY: both are initialised, and this thread holds the mutex as it waits.
        sender.send(unsafe {
            libc::pthread_mutex_lock(&raw mut mutex);
            cnd_timedwait(&mut condition, &mut mutex, &timespec { tv_sec: now + 3_600, tv_nsec: 0 })
        })
    });
    assert_eq!(outcome.recv_timeout(Duration::from_secs(120)), Ok(THRD_TIMEDOUT));
}
