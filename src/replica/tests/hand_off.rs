//! The gate that holds produces while leadership changes.

use super::*;

#[test]
fn only_a_settled_leaders_gate_is_open() {
    let gates = [1, 2, -1].map(|leader| Rig::led_by(leader, &[1, 2]).gate());
    assert_eq!(gates, [Gate::Open, Gate::Closed, Gate::Closed]);
}

#[test]
fn a_hand_off_waits_until_the_successor_has_everything_and_all_is_committed() {
    let mut rig = Rig::handing_off();
    for (id, end, proposal) in [(2, 4, None), (2, 5, None), (3, 5, Some(Change::HandOff))] {
        rig.fetch(id, end);
        assert_eq!((rig.conclude(), rig.gate()), (proposal, Gate::Hold));
    }
    assert_eq!(rig.conclude(), None);
    rig.announce(2);
    assert_eq!(rig.gate(), Gate::Closed);
}

#[test]
fn a_write_in_flight_delays_a_hand_off() {
    let mut rig = Rig::led_by(1, &[1, 2]);
    rig.fetch(2, 0);
    rig.accept(header(1)).unwrap();
    rig.change(|state| state.successor = BrokerId(2));
    assert_eq!(rig.conclude(), None);
}

#[test]
fn a_leader_whose_successor_is_too_slow_leads_on() {
    let mut rig = Rig::handing_off();
    rig.now += Duration::from_secs(1);
    assert_eq!((rig.conclude(), rig.gate()), (Some(Change::KeepLeading), Gate::Open));
    rig.change(|state| state.successor = BrokerId::NONE);
    assert_eq!((rig.conclude(), rig.gate()), (None, Gate::Open));
}

#[test]
fn the_gate_never_opens_while_a_proposed_hand_off_may_yet_happen() {
    let mut rig = Rig::handing_off();
    [2, 3].into_iter().for_each(|id| _ = rig.fetch(id, 5));
    assert_eq!(rig.conclude(), Some(Change::HandOff));
    rig.now += HOLD_MAX;
    assert_eq!(rig.gate(), Gate::Closed);
}

#[test]
fn a_successor_holds_produces_until_it_leads_but_not_for_ever() {
    let mut rig = Rig::led_by(2, &[1, 2]);
    rig.change(|state| state.successor = BrokerId(1));
    assert_eq!(rig.gate(), Gate::Hold);
    rig.now += HOLD_MAX;
    assert_eq!(rig.gate(), Gate::Closed);
    rig.announce(1);
    assert_eq!(rig.gate(), Gate::Hold);
    rig.replica.take_role(rig.now);
    assert_eq!(rig.gate(), Gate::Open);
}
