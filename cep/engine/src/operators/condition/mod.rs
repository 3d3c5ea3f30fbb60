//! A condition: a view of the rows that now stand, which is kept current as they change.
//!
//! Rows wait at the leaves until every feed's watermark has passed them. Their [`Change`]s then go up through the
//! stages in order of time, some instants at once, so the results depend on neither batches nor interleaving.

mod change;
mod existence;
mod join;
mod passed;
mod rank;
mod results;
mod rowwise;
mod side;
mod stage;
mod standing;
mod table;
mod totals;

use std::ops::Range;

use citypro_model::time::Watermark;
use datafusion::common::Result;

use self::change::Change;
use self::results::Results;
use self::stage::Stage;
use super::{Context, Emit, Event, Operator, Progress};
use crate::plan::{Node, Step};

/// One step of a condition. Its changes come and go in order of time, and none takes back a row that has not come.
trait View: Send {
    /// For a leaf: holds the rows of the context's event that are its own, and gives the first instant of any.
    fn read(&mut self, _: &mut Context) -> Result<Option<i64>> {
        Ok(None)
    }

    /// An instant before which it holds no more rows than are best applied at once.
    fn end_of_chunk(&self) -> i64 {
        i64::MAX
    }

    /// Gives its changes in `span`, which starts where the last ended.
    fn apply(&mut self, inputs: Vec<Vec<Change>>, span: &Range<i64>, context: &mut Context) -> Result<Vec<Change>>;

    fn state_bytes(&self) -> usize {
        0
    }

    fn save(&self) -> postcard::Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn restore(&mut self, _saved: &[u8]) -> postcard::Result<()> {
        Ok(())
    }
}

pub struct Condition {
    feeds: Vec<String>,
    stage: Stage,
    results: Results,
    /// The first instant that has not been applied. There is none until a row has come.
    next: Option<i64>,
}

impl Condition {
    pub fn new(root: &Node) -> Result<Self> {
        let feed = |node: &Node| if let Step::Scan { feed, .. } = &node.step { Some(feed.clone()) } else { None };
        Ok(Self {
            feeds: root.walk().into_iter().filter_map(feed).collect(),
            stage: Stage::new(&root.inputs[0])?,
            results: Results::new(&root.inputs[0].columns),
            next: None,
        })
    }

    fn watermark(&self, context: &Context) -> Watermark {
        self.feeds.iter().map(|feed| context.watermark(feed)).min().unwrap_or(Watermark::NONE)
    }
}

impl Operator for Condition {
    fn read(&mut self, context: &mut Context, _: Emit) -> Result<()> {
        let earliest = self.stage.read(context)?;
        self.next = self.next.into_iter().chain(earliest).min();
        Ok(())
    }

    fn advance(&mut self, _: &[Progress], context: &mut Context, emit: Emit) -> Result<Progress> {
        let watermark = self.watermark(context);
        if let Event::Begin { time } = context.event {
            self.next = self.next.into_iter().chain([time.max(watermark.micros())]).min();
        }
        while let Some(start) = self.next.filter(|next| watermark.has_passed(*next)) {
            let span = start..self.stage.end_of_chunk().min(watermark.micros());
            self.next = Some(span.end);
            let changes = self.stage.apply(&span, context)?;
            emit(context, self.results.apply(&changes));
        }
        Ok(Progress::at(watermark))
    }

    fn state_bytes(&self) -> usize {
        self.results.bytes() + self.stage.walk().iter().map(|view| view.state_bytes()).sum::<usize>()
    }

    fn save(&self) -> postcard::Result<Vec<u8>> {
        let stages = self.stage.walk().iter().map(|view| view.save()).collect::<postcard::Result<Vec<_>>>()?;
        postcard::to_stdvec(&(self.next, &self.results.standing, stages))
    }

    fn restore(&mut self, saved: &[u8]) -> postcard::Result<()> {
        let stages: Vec<&[u8]>;
        (self.next, self.results.standing, stages) = postcard::from_bytes(saved)?;
        self.stage.restore(&mut stages.into_iter())
    }
}
