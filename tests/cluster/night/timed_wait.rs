//! A library that `scripts/faults` loads beside libfaketime.
//!
//! librdkafka waits with C11's `cnd_timedwait`, whose deadline libfaketime leaves on the false clock, so a wait would be
//! an hour too long or would never sleep. This sends it through `pthread_cond_timedwait`, which libfaketime corrects.

use std::ffi::{c_int, c_void};

const ETIMEDOUT: c_int = 110;
const THRD_SUCCESS: c_int = 0;
const THRD_ERROR: c_int = 2;
const THRD_TIMEDOUT: c_int = 4;

unsafe extern "C" {
    fn pthread_cond_timedwait(condition: *mut c_void, mutex: *mut c_void, deadline: *const c_void) -> c_int;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cnd_timedwait(condition: *mut c_void, mutex: *mut c_void, deadline: *const c_void) -> c_int {
    // SAFETY: in glibc, C11's conditions and mutexes are those of POSIX.
    match unsafe { pthread_cond_timedwait(condition, mutex, deadline) } {
        0 => THRD_SUCCESS,
        ETIMEDOUT => THRD_TIMEDOUT,
        _ => THRD_ERROR,
    }
}
