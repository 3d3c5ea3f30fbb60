//! What rules are run with, on the native engine or another.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use citypro_broker::{Publisher, Subscriber};

use crate::checkpoint_store::Checkpoints;
use crate::settings::Settings;
use crate::status::Board;

pub struct Environment {
    pub input: Arc<dyn Subscriber>,
    pub output: Arc<dyn Publisher>,
    pub checkpoints: Arc<dyn Checkpoints>,
    pub settings: Settings,
    board: Mutex<Board>,
}

impl Environment {
    pub fn new(input: Arc<dyn Subscriber>, output: Arc<dyn Publisher>, checkpoints: Arc<dyn Checkpoints>) -> Self {
        Self { input, output, checkpoints, settings: Settings::default(), board: Mutex::default() }
    }

    pub fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
