//! Finds the way from a function's entry to each of its calls of `setjmp`.

use std::collections::HashMap;
use std::mem;

use wasmparser::Operator;

use super::Support;
use crate::module::Original;

/// A site, or a block with sites in it. Sites are numbered in order, from 1.
#[derive(Clone, Copy)]
pub(super) struct Waypoint {
    /// The position of its instruction.
    pub(super) at: usize,
    pub(super) first_site: u32,
    /// For an `if`: every site from this one on is beyond its first arm.
    pub(super) else_site: u32,
}

/// The waypoints directly in each *sequence*, which is a function's body, a block's,
/// or an arm of an `if`. The key is the position of its first instruction.
pub(super) type Routes = HashMap<usize, Vec<Waypoint>>;

struct Open {
    block: Waypoint,
    start: usize,
    waypoints: Vec<Waypoint>,
    is_reachable: bool,
}

/// Leaves out unreachable sites, where operands have no known types.
pub(super) fn routes(support: &Support, body: &[Original<'_>]) -> Routes {
    use Operator::*;

    let mut routes = Routes::new();
    let mut next_site = 1;
    let mut is_reachable = true;
    let function = Waypoint { at: 0, first_site: next_site, else_site: u32::MAX };
    let mut open = vec![Open { block: function, start: 0, waypoints: Vec::new(), is_reachable }];
    for (at, Original { operator, .. }) in body.iter().enumerate() {
        let here = Waypoint { at, first_site: next_site, else_site: u32::MAX };
        let current = open.last_mut().expect("the last `end` closes the function");
        match operator {
            Block { .. } | Loop { .. } | If { .. } | TryTable { .. } => {
                open.push(Open { block: here, start: at + 1, waypoints: Vec::new(), is_reachable });
            }
            Else | End => {
                if !current.waypoints.is_empty() {
                    routes.insert(current.start, mem::take(&mut current.waypoints));
                }
                is_reachable = current.is_reachable;
                if let Else = operator {
                    (current.start, current.block.else_site) = (at + 1, next_site);
                } else if let Some(Open { block, .. }) = open.pop()
                    && let Some(outer) = open.last_mut()
                    && block.first_site < next_site
                {
                    outer.waypoints.push(block);
                }
            }
            Unreachable | Br { .. } | BrTable { .. } | Throw { .. } | ThrowRef | Return => {
                is_reachable = false;
            }
            ReturnCall { .. } | ReturnCallIndirect { .. } | ReturnCallRef { .. } => {
                is_reachable = false;
            }
            _ if is_reachable && support.site(operator).is_some() => {
                current.waypoints.push(here);
                next_site += 1;
            }
            _ => {}
        }
    }
    routes
}
