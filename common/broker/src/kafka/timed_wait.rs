//! Keeps librdkafka's waits off the wall clock.
//!
//! It waits with C11's `cnd_timedwait`, whose deadline is a time of day. Setting the clock back by an hour would then
//! stop its timers for an hour, and with them its retries and reconnections. It is linked statically, so it takes this
//! definition over glibc's.

#![expect(unsafe_code, reason = "it stands in for a function of the C library")]

use std::ffi::c_int;
use std::time::{Duration, SystemTime};

use libc::{CLOCK_MONOTONIC, ETIMEDOUT, clockid_t, pthread_cond_t, pthread_mutex_t, timespec};

/// The clock may be set between librdkafka's reading and ours. After a timeout it checks the monotonic time, and waits on.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

const THRD_SUCCESS: c_int = 0;
const THRD_ERROR: c_int = 2;
const THRD_TIMEDOUT: c_int = 4;

unsafe extern "C" {
    fn pthread_cond_clockwait(
        condition: *mut pthread_cond_t,
        mutex: *mut pthread_mutex_t,
        clock: clockid_t,
        deadline: &timespec,
    ) -> c_int;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cnd_timedwait(
    condition: *mut pthread_cond_t,
    mutex: *mut pthread_mutex_t,
    deadline: &timespec,
) -> c_int {
    let wait = since_epoch(deadline).saturating_sub(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
    let mut monotonic = *deadline;
    // SAFETY: it writes only to its argument, and this clock always exists.
    unsafe { libc::clock_gettime(CLOCK_MONOTONIC, &raw mut monotonic) };
    let end = since_epoch(&monotonic) + wait.min(LONGEST_WAIT);
    (monotonic.tv_sec, monotonic.tv_nsec) = (end.as_secs() as _, end.subsec_nanos() as _);
    // SAFETY: in glibc, C11's conditions and mutexes are those of POSIX.
    match unsafe { pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &monotonic) } {
        0 => THRD_SUCCESS,
        ETIMEDOUT => THRD_TIMEDOUT,
        _ => THRD_ERROR,
    }
}

fn since_epoch(time: &timespec) -> Duration {
    Duration::new(time.tv_sec.try_into().unwrap_or(0), time.tv_nsec.try_into().unwrap_or(0))
}
