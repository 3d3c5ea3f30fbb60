//! The small set of components that every page shares. Whatever they show is set as text, never as markup.
//!
//! A button is a plain element with the class `button`, and perhaps `primary`, `danger` or `small`. The classes
//! `stack`, `row` and `columns` lay things out. `components.css` and `forms.css` have them all.

mod calls;
mod chart;
mod conflicts;
mod deleting;
mod dialog;
mod drafts;
mod editor;
mod files;
mod forms;
mod layout;
mod marks;
mod names;
mod rows;
mod values;

pub use self::calls::{Fetched, Loaded, PAUSE_IN_TYPING, StopButton, Task};
pub use self::chart::{Chart, Drawing};
pub use self::conflicts::{ConflictNotice, Edit};
pub use self::deleting::DeleteButton;
pub use self::dialog::{ConfirmButton, Dialog};
pub use self::drafts::{DraftNotice, FormDraft, claim_drafts, clear_drafts, clear_stored_drafts};
pub use self::editor::SqlEditor;
pub use self::files::{ChosenFile, FileDrop};
pub use self::forms::{CheckField, ChoicesField, Form, SelectField, Switch, TextField};
pub use self::layout::{LinkTabs, Page, Section, Table, Tabs};
pub use self::marks::{Badge, Empty, Icon, Loading, Message, Notice, Problem, SeverityMark};
pub use self::names::{DataNames, Name, Names};
pub use self::rows::{RowTable, Shortfalls, cells, is_number};
pub use self::values::{CopyBox, Fields, Value, readable};
pub use crate::map::ShapeMap;
pub use crate::purpose::{Purpose, PurposeForm};
