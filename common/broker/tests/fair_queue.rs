//! The order in which results overtake a backlog.

use std::ops::Range;

use citypro_broker::fair_queue::FairQueue;
use citypro_model::RawJson;
use citypro_model::result::{RuleResult, RuleVersion};

fn results(rule: &str, numbers: Range<u32>) -> Vec<RuleResult> {
    let result = |number| RuleResult {
        id: format!("{rule}{number}"),
        rule: RuleVersion { id: rule.into(), version: 1 },
        time: 0,
        place: None,
        data: RawJson::parse("{}".into()).unwrap(),
        evidence: Vec::new(),
        unconfirmed_until: None,
        number: None,
    };
    numbers.map(result).collect()
}

fn drain(queue: &mut FairQueue) -> Vec<String> {
    std::iter::from_fn(|| queue.pop()).map(|(_, result)| result.id).collect()
}

#[test]
fn rules_take_turns_and_what_the_in_order_reader_has_passed_is_dropped() {
    let mut queue = FairQueue::default();
    queue.push(0, results("a", 0..2));
    queue.push(1, results("a", 2..5));
    queue.push(2, results("b", 0..2));
    queue.advance(1);
    queue.push(0, results("c", 0..1));
    assert_eq!(drain(&mut queue), ["a2", "b0", "a3", "b1", "a4"]);
}

#[test]
fn no_result_overtakes_one_of_its_own_rule_that_was_left_out() {
    let mut queue = FairQueue::default();
    queue.push(0, results("a", 0..1_500));
    assert_eq!(drain(&mut queue).len(), 1_000);
    queue.push(1, [results("a", 1_500..1_501), results("b", 0..1)].concat());
    queue.advance(1);
    queue.push(2, results("a", 1_501..1_502));
    assert_eq!(drain(&mut queue), ["b0"]);
    queue.advance(3);
    queue.push(3, results("a", 1_502..1_503));
    assert_eq!(drain(&mut queue), ["a1502"]);
}
