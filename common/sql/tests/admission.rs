//! Queries run apart from the server, in turns.

use std::pin::pin;
use std::sync::mpsc;
use std::task::{Context, Waker};

use citypro_sql::{QueryAdmission, on_server};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

/// The test's runtime has one thread, so a query that held it would hang the test.
#[tokio::test]
async fn a_query_that_is_given_up_keeps_its_turn_until_its_last_task_ends() {
    let (admission, (release, released), (start, started)) =
        (QueryAdmission::new(1), mpsc::channel(), oneshot::channel());
    let stuck = admission.run(async move {
        let never_yields = async move {
            start.send(()).unwrap();
            released.recv().unwrap()
        };
        tokio::spawn(never_yields).await.unwrap()
    });
    tokio::select! {
        _ = stuck => panic!("nothing has released it"),
        _ = started => {}
    }

    let (ran, has_run) = mpsc::channel();
    let mut next = pin!(admission.run(async move { ran.send(()).unwrap() }));
    for _ in 0..10_000 {
        assert!(next.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        std::thread::yield_now();
    }
    assert!(has_run.try_recv().is_err());
    release.send(()).unwrap();
    next.await.unwrap();
}

#[tokio::test]
async fn a_query_that_panics_is_an_error_and_frees_its_turn() {
    let admission = QueryAdmission::new(1);
    assert!(admission.run(async { panic!("in a library") }).await.is_err());
    assert_eq!(admission.run(async { 7 }).await.unwrap(), 7);
}

#[tokio::test]
async fn only_what_a_query_hands_to_the_server_belongs_to_its_runtime() {
    let runtime = async || Handle::current().id();
    let (own, handed) =
        QueryAdmission::new(1).run(async move { (runtime().await, on_server(runtime()).await) }).await.unwrap();
    assert_ne!(own, runtime().await);
    assert_eq!(handed, runtime().await);
}
