//! The order of a tile's packets (T.800 B.12).
//!
//! The standard's position loops step over every point of the reference grid. Sorting the precincts
//! by the point at which those loops would meet them gives the same order.

use wavelith_core::{Result, memory};

use super::geometry::Geometry;
use super::packet::PrecinctId;
use crate::limits::Allowance;
use crate::syntax::{Coding, Order, Progression};

#[derive(Clone, Copy)]
struct Entry {
    id: PrecinctId,
    resolution: u8,
    component: u16,
    /// Row, then column, on the reference grid.
    point: (u32, u32),
}

/// Takes a tile's packets in their order.
pub trait Packets {
    /// What is left of the limit on packets.
    fn visits(&mut self) -> &mut Allowance;

    /// Whether an earlier progression has had this packet.
    fn has_read(&self, id: PrecinctId, layer: u16) -> bool;

    /// Moves to the next packet, if there is one.
    fn has_more(&mut self) -> bool;

    /// Takes that as the precinct's next.
    fn read(&mut self, id: PrecinctId) -> Result<()>;
}

/// The precincts of one progression, in its order.
#[derive(Default)]
pub struct Sequence {
    entries: Vec<Entry>,
    /// The [edition](Geometry::edition) of the geometry, if they are all of its precincts in its one order.
    edition: Option<u64>,
}

impl Sequence {
    /// Reads packets until none is wanted or the data ends. Returns whether it got all that are wanted.
    pub fn read_all(
        &mut self,
        geometry: &Geometry,
        coding: &Coding,
        reader: &mut impl Packets,
    ) -> Result<bool> {
        let wanted = geometry.resolutions.iter().filter(|resolution| resolution.is_wanted);
        let mut left =
            wanted.map(|resolution| resolution.precincts.area()).sum::<u64>() * u64::from(coding.layers);
        let most = geometry.components.iter().map(|range| range.len()).max().unwrap_or(0);
        let whole = [Progression {
            order: coding.order,
            layers: coding.layers,
            resolutions: 0..u8::MAX,
            components: 0..u16::MAX,
        }];
        for progression in if coding.progressions.is_empty() { &whole[..] } else { &coding.progressions } {
            let edition = coding.progressions.is_empty().then_some(geometry.edition);
            if edition.is_none() || self.edition != edition {
                self.edition = None;
                self.arrange(geometry, most as u8, progression)?;
                self.edition = edition;
            }
            // Sorting a precinct takes about as long as several visits.
            reader.visits().spend((geometry.components.len() * most + 4 * self.entries.len()) as u64)?;
            // The precincts inside the loop over layers.
            let together = |a: &Entry, b: &Entry| match progression.order {
                Order::Lrcp => true,
                Order::Rlcp => a.resolution == b.resolution,
                _ => false,
            };
            for group in self.entries.chunk_by(together) {
                for layer in 0..progression.layers.min(coding.layers) {
                    reader.visits().spend(group.len() as u64)?;
                    for entry in group {
                        if reader.has_read(entry.id, layer) {
                            continue;
                        }
                        if left == 0 || !reader.has_more() {
                            return Ok(left == 0);
                        }
                        reader.read(entry.id)?;
                        left -= u64::from(geometry.resolutions[entry.id.resolution as usize].is_wanted);
                    }
                }
            }
        }
        Ok(left == 0)
    }

    /// No component has more than `most` resolutions.
    fn arrange(&mut self, geometry: &Geometry, most: u8, progression: &Progression) -> Result<()> {
        self.entries.clear();
        memory::reserve(&mut self.entries, geometry.precincts)?;
        let components =
            (0..).zip(&geometry.components).filter(|(index, _)| progression.components.contains(index));
        for resolution in progression.resolutions.start..progression.resolutions.end.min(most) {
            for (component, range) in components.clone() {
                let Some(index) = range.clone().nth(resolution.into()) else { continue };
                let grid = &geometry.resolutions[index];
                // A precinct that starts before the tile is met at the tile's edge.
                let point = |cell: u32, axis: usize, edge: u32| {
                    ((u64::from(cell) * grid.precinct_span[axis]) as u32).max(edge)
                };
                for ((x, y), precinct) in grid.precincts.points().zip(grid.first_precinct as u32..) {
                    let point = (point(y, 1, geometry.rect.y0), point(x, 0, geometry.rect.x0));
                    let id = PrecinctId { precinct, resolution: index as u32, cell: [x, y] };
                    self.entries.push(Entry { id, resolution, component, point });
                }
            }
        }
        match progression.order {
            Order::Lrcp | Order::Rlcp => {}
            Order::Rpcl => {
                self.entries.sort_unstable_by_key(|entry| (entry.resolution, entry.point, entry.component))
            }
            Order::Pcrl => {
                self.entries.sort_unstable_by_key(|entry| (entry.point, entry.component, entry.resolution))
            }
            Order::Cprl => {
                self.entries.sort_unstable_by_key(|entry| (entry.component, entry.point, entry.resolution))
            }
        }
        Ok(())
    }
}
