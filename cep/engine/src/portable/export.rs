//! From this engine's plan to a portable one.

use super::expression::type_of;
use super::{
    Column, Definition, Expression, Feed, Function, JoinKind, Node, PortablePlan, PortableStep, Result, Shape, Total,
    lacks, pattern,
};
use crate::functions::{Aggregate, AggregateKind};
use crate::{Plan, plan};

impl Plan {
    /// The same rule for another engine, or the first thing in it that has no portable form.
    pub fn portable(&self) -> Result<PortablePlan> {
        if self.is_condition() {
            return lacks("conditions");
        }
        // First, since the type of an argument would otherwise be blamed for an aggregate that is lacking.
        self.root.walk().into_iter().try_for_each(|node| check_aggregates(&node.step))?;
        let root = export(&self.root)?;
        let results = self.outputs.iter().map(|index| column(&self.root.columns[*index])).collect::<Result<_>>()?;
        Ok(PortablePlan { feeds: self.portable_feeds()?, root, results })
    }

    fn portable_feeds(&self) -> Result<Vec<Feed>> {
        let mut feeds = std::collections::BTreeMap::new();
        for node in self.root.walk() {
            let plan::Step::Scan { feed, time_field, fields } = &node.step else { continue };
            let feed = feeds.entry(feed).or_insert_with(|| Feed {
                name: feed.clone(),
                fields: Vec::new(),
                time_field: time_field.clone(),
                late_horizon: self.late_horizons.get(feed).copied(),
            });
            for (own, name) in fields {
                let field = Column { name: name.clone(), ..column(own)? };
                if !feed.fields.contains(&field) {
                    feed.fields.push(field);
                }
            }
        }
        Ok(feeds.into_values().collect())
    }
}

pub fn column(own: &plan::Column) -> Result<Column> {
    Ok(Column { name: own.id.to_string(), kind: type_of(&own.data_type)? })
}

pub fn columns<'a>(own: impl IntoIterator<Item = &'a plan::Column>) -> Result<Vec<Column>> {
    own.into_iter().map(column).collect()
}

fn export(node: &plan::Node) -> Result<Node> {
    let step = match &node.step {
        plan::Step::Group(group) => return window(group, &node.inputs[0]),
        plan::Step::Recognize(recognize) => {
            let input = ordered(&node.inputs[0])?;
            return Ok(Node { step: PortableStep::Pattern(pattern::export(recognize, &input)?), inputs: vec![input] });
        }
        other => step(other, node.inputs.len())?,
    };
    Ok(Node { step, inputs: node.inputs.iter().map(export).collect::<Result<_>>()? })
}

fn step(own: &plan::Step, inputs: usize) -> Result<PortableStep> {
    let define = |own: &plan::Column, value| Ok(Definition { name: column(own)?.name, value });
    Ok(match own {
        plan::Step::Scan { feed, fields, .. } => {
            let field = |(own, name): &(_, String)| define(own, Column { name: name.clone(), ..column(own)? }.into());
            PortableStep::Scan { feed: feed.clone(), columns: fields.iter().map(field).collect::<Result<_>>()? }
        }
        plan::Step::Filter(conditions) => PortableStep::Filter { condition: Expression::all(conditions)? },
        plan::Step::Extend(scalars) => {
            let columns = scalars.iter().map(|(own, scalar)| define(own, Expression::of(scalar)?));
            PortableStep::Extend { columns: columns.collect::<Result<_>>()? }
        }
        plan::Step::Union(united) => {
            let of_input = |input: usize| -> Result<_> {
                united.iter().map(|(own, sources)| define(own, column(&sources[input])?.into())).collect()
            };
            PortableStep::Union { columns: (0..inputs).map(of_input).collect::<Result<_>>()? }
        }
        plan::Step::Retime { column, clock: plan::Clock { offsets: Some((least, greatest)), .. } } => {
            PortableStep::Retime { column: column.id.to_string(), least: *least, greatest: *greatest }
        }
        plan::Step::Join(plan::Join { matching, bounds: (least, greatest) }) => {
            let kind = match matching.kind {
                plan::JoinKind::Inner => JoinKind::Inner,
                plan::JoinKind::Left => JoinKind::Left,
                plan::JoinKind::Anti => JoinKind::Anti,
                plan::JoinKind::Mark(_) => return lacks("EXISTS, other than a plain NOT EXISTS"),
            };
            let keys = matching.keys.iter().map(|(left, right)| Ok([column(left)?, column(right)?]));
            let (keys, condition) = (keys.collect::<Result<_>>()?, Expression::all(&matching.conditions)?);
            PortableStep::Join { kind, keys, condition, least: *least, greatest: *greatest }
        }
        plan::Step::Retime { .. } => return lacks("event times that may be any distance from their rows'"),
        plan::Step::Table { .. } | plan::Step::Lookup(_) => return lacks("reference tables"),
        plan::Step::Over(_) => return lacks("OVER and PREV"),
        plan::Step::Lead(_) => return lacks("LEAD"),
        plan::Step::AsOf { .. } => return lacks("ASOF JOIN"),
        plan::Step::Ticks { .. } => return lacks("TICKS"),
        plan::Step::Windows(_) | plan::Step::Sessions(_) => return lacks("windows that are not grouped at once"),
        _ => return lacks("this order of rows"),
    })
}

/// The input of a window or a pattern. Those read rows by time and origin, so the sort that gives them so is implied.
fn ordered(node: &plan::Node) -> Result<Node> {
    match &node.step {
        plan::Step::Sort(then_by) if then_by.is_empty() => export(&node.inputs[0]),
        plan::Step::Group(_) => lacks("windows and patterns directly over another window's results"),
        other => Ok(Node { step: step(other, 1)?, inputs: vec![ordered(&node.inputs[0])?] }),
    }
}

/// Makes one step of a group and the windows beneath it. What stands between the two moves below them.
fn window(group: &plan::Group, input: &plan::Node) -> Result<Node> {
    let (mut between, mut below) = (Vec::new(), input);
    while matches!(below.step, plan::Step::Filter(_) | plan::Step::Extend(_)) {
        between.push(step(&below.step, 1)?);
        below = &below.inputs[0];
    }
    let closing = group.closes.as_ref();
    let (shape, start, end) = match (&below.step, closing.and_then(|closing| closing.grid)) {
        (plan::Step::Windows(plan::Windows { start, end, grid: own }), Some(grid)) => {
            if grid.zone.is_some() {
                return lacks("windows in a time zone");
            } else if own.size != own.slide {
                return lacks("hops whose slide does not divide their size, or whose bounds are read before GROUP BY");
            }
            (Shape::Fixed { size: grid.size, slide: grid.slide, offset: grid.offset }, start, end)
        }
        (plan::Step::Sessions(plan::Sessions { start, end, keys, gap }), _) => {
            let others = Vec::from_iter(group.keys.iter().filter(|key| *key != start && *key != end));
            if others.iter().any(|key| !keys.contains(key)) || keys.iter().any(|key| !others.contains(&key)) {
                return lacks("sessions that are grouped by other keys than their own");
            } else if between.iter().any(PortableStep::can_drop_rows) {
                return lacks("conditions and arithmetic between SESSION and GROUP BY");
            }
            (Shape::Session { gap: *gap }, start, end)
        }
        _ => return lacks("groups that are not directly over a window"),
    };
    let is_bound = |name: &str| name == &*start.id || name == &*end.id;
    let reads_bound = between.iter().flat_map(PortableStep::expressions).any(|value| value.reads(&is_bound))
        || group.aggregates.iter().any(|(_, (_, argument))| is_bound(&argument.id));
    if reads_bound || closing.is_none_or(|closing| closing.key != *end) {
        return lacks("a window's bounds before GROUP BY");
    }
    let input =
        between.into_iter().rev().fold(ordered(&below.inputs[0])?, |input, step| Node { step, inputs: vec![input] });
    let totals = group.aggregates.iter().map(|(own, (aggregate, argument))| {
        Ok(Total { name: column(own)?.name, function: function(aggregate)?, of: column(argument)? })
    });
    let keys = columns(group.keys.iter().filter(|key| !is_bound(&key.id)))?;
    let (start, end, totals) = (start.id.to_string(), end.id.to_string(), totals.collect::<Result<_>>()?);
    Ok(Node { step: PortableStep::Window { shape, start, end, keys, totals }, inputs: vec![input] })
}

fn check_aggregates(step: &plan::Step) -> Result<()> {
    match step {
        plan::Step::Group(group) => group.aggregates.iter().try_for_each(|(_, (own, _))| function(own).map(drop)),
        plan::Step::Recognize(recognize) => recognize.navigations().try_for_each(|navigation| match &navigation.pick {
            plan::Pick::Aggregate(own) => function(own).map(drop),
            _ => Ok(()),
        }),
        _ => Ok(()),
    }
}

pub fn function(Aggregate { kind, is_distinct }: &Aggregate) -> Result<Function> {
    use AggregateKind::*;
    Ok(match kind {
        Count if *is_distinct => Function::CountDistinct,
        _ if *is_distinct => return lacks("DISTINCT in aggregates other than COUNT"),
        Count => Function::Count,
        IntSum | DecimalSum | FloatSum => Function::Sum,
        Mean => Function::Mean,
        Min => Function::Min,
        Max => Function::Max,
        Variance { is_sample: true, is_rooted: false } => Function::VarSamp,
        Variance { is_sample: false, is_rooted: false } => Function::VarPop,
        Variance { is_sample: true, is_rooted: true } => Function::StddevSamp,
        Variance { is_sample: false, is_rooted: true } => Function::StddevPop,
        First { ignores_nulls: false } => Function::First,
        Last { ignores_nulls: false } => Function::Last,
        First { ignores_nulls: true } => Function::FirstNotNull,
        Last { ignores_nulls: true } => Function::LastNotNull,
        Percentile { .. } => return lacks("percentiles"),
        List { .. } => return lacks("LISTAGG"),
        MinBy | MaxBy => return lacks("MAX_BY and MIN_BY"),
    })
}

impl PortableStep {
    /// Those of a filter or an extension.
    fn expressions(&self) -> Vec<&Expression> {
        match self {
            Self::Filter { condition } => vec![condition],
            Self::Extend { columns } => columns.iter().map(|column| &column.value).collect(),
            _ => Vec::new(),
        }
    }

    fn can_drop_rows(&self) -> bool {
        matches!(self, Self::Filter { .. }) || self.expressions().into_iter().any(Expression::can_fault)
    }
}
