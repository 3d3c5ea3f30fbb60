//! Hashes of a plan, in an encoding that this crate defines. No library's way of printing a thing has a part in them.
//!
//! A library could still come to simplify some expression otherwise. That changes the plan's fingerprint, but not the
//! layout of its state, which leaves out expressions and the steps that remember nothing.

use arrow::array::Array;
use arrow::datatypes::{DataType, TimeUnit};
use citypro_model::schema::timestamp_type;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Cast, Expr, Like, Operator, TryCast};
use serde::{Serialize, Serializer};

use super::{Column, Join, Node, Reading, Scalar, Step};

pub fn of_plan(root: &Node, results: &[(String, Column)]) -> [u8; 16] {
    let mut digest = Digest::default();
    for node in root.walk() {
        digest.add((&node.step, node.inputs.len(), &node.columns, node.produced()));
        for group in expressions_of(&node.step) {
            digest.add(group.len());
            group.into_iter().for_each(|scalar| digest.add_expression(&scalar.expr));
        }
    }
    digest.add(results);
    digest.finish()
}

pub fn of_state(root: &Node) -> [u8; 16] {
    let mut digest = Digest::default();
    for node in root.walk_streams().into_iter().filter(|node| node.step.state().is_some()) {
        digest.add((&node.step, Vec::from_iter(node.inputs.iter().map(|input| &input.columns))));
    }
    digest.finish()
}

pub fn in_hex(hash: [u8; 16]) -> String {
    hash.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn expressions_of(step: &Step) -> Vec<Vec<&Scalar>> {
    match step {
        Step::Filter(conditions) => vec![conditions.iter().collect()],
        Step::Extend(scalars) => vec![scalars.iter().map(|(_, scalar)| scalar).collect()],
        Step::Join(Join { matching, .. }) | Step::Lookup(matching) => vec![matching.conditions.iter().collect()],
        Step::Recognize(recognize) => {
            let computed = recognize.navigations().filter_map(|navigation| match &navigation.reading {
                Reading::Computed(computed) => Some(vec![&computed.scalar]),
                _ => None,
            });
            recognize.variables.iter().map(|variable| variable.comparisons.iter().collect()).chain(computed).collect()
        }
        Step::Scan { .. } | Step::Table { .. } | Step::Union(_) | Step::Retime { .. } | Step::Sort(_) => Vec::new(),
        Step::Windows(_) | Step::Sessions(_) | Step::Ticks { .. } | Step::Group(_) | Step::Over(_) => Vec::new(),
        Step::AsOf { .. } | Step::Lead(_) | Step::Changes => Vec::new(),
        Step::Standing(standing) => vec![standing.conditions.iter().collect()],
        Step::Passed(passed) => vec![vec![&passed.threshold]],
    }
}

impl Serialize for Column {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // A local time is held as one in UTC is, and state has been saved under that name.
        let is_local = matches!(self.data_type, DataType::Timestamp(_, None));
        let name = if is_local { type_name(&timestamp_type()) } else { type_name(&self.data_type) };
        (&self.id, name).serialize(serializer)
    }
}

#[derive(Default)]
struct Digest(blake3::Hasher);

impl Digest {
    fn add(&mut self, part: impl Serialize) {
        self.0.update(&postcard::to_stdvec(&part).expect("a plan's parts are plain data"));
    }

    fn finish(self) -> [u8; 16] {
        let hash = self.0.finalize();
        std::array::from_fn(|index| hash.as_bytes()[index])
    }

    fn add_expression(&mut self, expr: &Expr) {
        let flags = |like: &Like| (like.negated, like.case_insensitive, like.escape_char);
        match expr {
            Expr::Column(column) => self.add(("column", &column.name)),
            Expr::Literal(value, _) => self.add_value(value),
            Expr::BinaryExpr(binary) => self.add(("operator", symbol(binary.op))),
            Expr::ScalarFunction(call) => self.add(("call", call.name())),
            Expr::Cast(Cast { field, .. }) => self.add(("cast", type_name(field.data_type()))),
            Expr::TryCast(TryCast { field, .. }) => self.add(("try cast", type_name(field.data_type()))),
            Expr::Case(case) => self.add(("case", case.expr.is_some(), case.else_expr.is_some())),
            Expr::Between(between) => self.add(("between", between.negated)),
            Expr::InList(list) => self.add(("in", list.negated)),
            Expr::Like(like) => self.add(("like", flags(like))),
            Expr::SimilarTo(like) => self.add(("similar", flags(like))),
            Expr::Not(_) => self.add("not"),
            Expr::Negative(_) => self.add("negative"),
            Expr::IsNull(_) | Expr::IsUnknown(_) => self.add("is null"),
            Expr::IsNotNull(_) | Expr::IsNotUnknown(_) => self.add("is not null"),
            Expr::IsTrue(_) => self.add("is true"),
            Expr::IsNotTrue(_) => self.add("is not true"),
            Expr::IsFalse(_) => self.add("is false"),
            Expr::IsNotFalse(_) => self.add("is not false"),
            // The binder makes no others. If it came to, two plans must still never be taken for one.
            other => self.add(("other", other.to_string())),
        }
        let _ = expr.apply_children(|child| {
            self.add_expression(child);
            Ok(TreeNodeRecursion::Continue)
        });
        self.add("end");
    }

    fn add_value(&mut self, value: &ScalarValue) {
        self.add(("value", type_name(&value.data_type()), value.is_null()));
        match (value, value.try_as_str(), value.data_type().primitive_width()) {
            _ if value.is_null() => {}
            (_, Some(text), _) => self.add(text),
            (ScalarValue::Boolean(truth), ..) => self.add(truth),
            (ScalarValue::Struct(members), ..) => {
                let members = members.columns().iter().flat_map(|member| ScalarValue::try_from_array(member, 0));
                members.for_each(|member| self.add_value(&member));
            }
            // The Arrow format fixes these bytes.
            (_, _, Some(width)) if let Ok(column) = value.to_array() => {
                self.add(&column.to_data().buffers()[0][..width])
            }
            _ => self.add(value.to_string()),
        }
    }
}

fn type_name(data_type: &DataType) -> String {
    let digits = |unit: &TimeUnit| match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    };
    let bytes = data_type.primitive_width().unwrap_or(0);
    match data_type {
        DataType::Null => "null".into(),
        DataType::Boolean => "bool".into(),
        DataType::Utf8 | DataType::Utf8View | DataType::LargeUtf8 => "text".into(),
        DataType::Timestamp(unit, zone) => {
            format!("timestamp {} {}", digits(unit), zone.as_deref().unwrap_or_default())
        }
        DataType::Time32(unit) | DataType::Time64(unit) => format!("time {}", digits(unit)),
        DataType::Duration(unit) => format!("duration {}", digits(unit)),
        DataType::Date32 | DataType::Date64 => format!("date {bytes}"),
        DataType::Interval(_) => format!("interval {bytes}"),
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            format!("decimal {precision} {scale}")
        }
        DataType::List(item) => format!("list of {}", type_name(item.data_type())),
        DataType::Struct(members) => {
            let members = members.iter().map(|member| format!("{} {}", member.name(), type_name(member.data_type())));
            format!("({})", Vec::from_iter(members).join(", "))
        }
        _ if data_type.is_signed_integer() => format!("int {bytes}"),
        _ if data_type.is_unsigned_integer() => format!("unsigned {bytes}"),
        _ if data_type.is_floating() => format!("float {bytes}"),
        other => other.to_string(),
    }
}

fn symbol(operator: Operator) -> String {
    let symbol = match operator {
        Operator::Eq => "=",
        Operator::NotEq => "<>",
        Operator::Lt => "<",
        Operator::LtEq => "<=",
        Operator::Gt => ">",
        Operator::GtEq => ">=",
        Operator::IsDistinctFrom => "is distinct from",
        Operator::IsNotDistinctFrom => "is not distinct from",
        Operator::Plus => "+",
        Operator::Minus => "-",
        Operator::Multiply => "*",
        Operator::Divide => "/",
        Operator::Modulo => "%",
        Operator::And => "and",
        Operator::Or => "or",
        Operator::StringConcat => "||",
        Operator::RegexMatch => "~",
        Operator::RegexIMatch => "~*",
        Operator::RegexNotMatch => "!~",
        Operator::RegexNotIMatch => "!~*",
        Operator::BitwiseAnd => "&",
        Operator::BitwiseOr => "|",
        Operator::BitwiseXor => "#",
        Operator::BitwiseShiftLeft => "<<",
        Operator::BitwiseShiftRight => ">>",
        other => return other.to_string(),
    };
    symbol.into()
}
