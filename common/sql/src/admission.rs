//! Runs queries apart from a server's own threads, a few at a time.
//!
//! Planning never yields, and nor do some kernels, so a query on the server's runtime would stall every request. Each
//! gets a runtime of its own instead, and keeps its permit until the last thread of that runtime has stopped. All that
//! those threads allocate is charged to the query.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;

use citypro_memory::{Account, Membership, charge_to};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{Semaphore, oneshot};

/// Enough for the deepest tree that the limits allow, in an unoptimised build. It is mapped, and mostly untouched.
const STACK_BYTES: usize = 64 << 20;
const NICENESS: i32 = 10;
const THREAD_NAME: &str = "query";

tokio::task_local! {
    static SERVER: Handle;
}

pub struct QueryAdmission {
    free: Arc<Semaphore>,
    memory: Arc<Account>,
}

impl QueryAdmission {
    pub fn new(at_once: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(at_once)), memory: Account::new() }
    }

    /// Waits for a permit, and runs `query`. Dropping this future stops the query when it next yields. A query that
    /// panics gives an error.
    pub async fn run<T: Send + 'static>(&self, query: impl Future<Output = T> + Send + 'static) -> io::Result<T> {
        let permit = self.free.clone().acquire_owned().await.map_err(io::Error::other)?;
        let account = self.memory.new_member();
        let (query, (mut asker, answer)) = (Box::pin(SERVER.scope(Handle::current(), query)), oneshot::channel());
        std::thread::Builder::new().name(THREAD_NAME.into()).stack_size(STACK_BYTES).spawn(move || {
            // Declared first, so that it is dropped after the runtime, which waits for its threads.
            let _permit = permit;
            let _membership = Membership(account.clone());
            lower_priority();
            let of_workers = account.clone();
            let runtime = Builder::new_multi_thread()
                .thread_name(THREAD_NAME)
                .thread_stack_size(STACK_BYTES)
                .on_thread_start(move || drop(charge_to(Some(of_workers.clone()))))
                .on_thread_stop(|| drop(charge_to(None)))
                .enable_all()
                .build();
            let outcome = match runtime {
                Ok(ref runtime) => account.charge(|| {
                    runtime.block_on(async {
                        tokio::select! {
                            answer = query => Some(Ok(answer)),
                            () = asker.closed() => None,
                        }
                    })
                }),
                Err(error) => Some(Err(error)),
            };
            if let Some(outcome) = outcome {
                asker.send(outcome).ok();
            }
        })?;
        answer.await.map_err(|_| io::Error::other("the query panicked"))?
    }
}

/// Lowers the priority of this thread and of those that it starts, so that a heavy query takes only the time that
/// ingestion and alerts leave.
fn lower_priority() {
    // Elsewhere, this would lower the whole process.
    if cfg!(target_os = "linux") {
        rustix::process::nice(NICENESS).ok();
    }
}

/// The server's runtime, from within a query or outside one. The tasks that a query spawns must be given it.
pub fn server() -> Handle {
    SERVER.try_with(Handle::clone).unwrap_or_else(|_| Handle::current())
}

/// Within a query, gives the sockets and tasks that `work` makes to the server's runtime. A pooled database connection
/// needs this, since it outlives the query.
pub async fn on_server<T>(work: impl Future<Output = T>) -> T {
    let (server, mut work) = (SERVER.try_with(Handle::clone).ok(), pin!(work));
    poll_fn(|context| {
        let _entered = server.as_ref().map(Handle::enter);
        work.as_mut().poll(context)
    })
    .await
}
