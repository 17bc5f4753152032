//! The look-up tables of `jxrTiles`, derived from the CPU's codes.

use std::array::from_fn;

use bytemuck::Zeroable;
use wavelith_jxr::twin::{self, Bits, Code, Family, LAST_PLACE, Symbol};

use super::shared::{
    JXR_COUNT_FAMILY, JXR_FIRST_FAMILY, JXR_GOES_ON, JXR_INDEX_FAMILY, JXR_LEVEL_FAMILY, JXR_RUN_BITS,
    JXR_STEP_LEVEL, JXR_STEP_SYMBOL, JXR_STEP_VALUE, JXR_SYMBOLS, JXR_UNCOUNTED, JXR_YUV_COUNT_FAMILY,
    JXR_ZEROS_FOLLOW, JXR_ZEROS_PRECEDE, JxrFamily, JxrOrder, JxrTables,
};

pub fn tables() -> Box<JxrTables> {
    let mut tables: Box<JxrTables> = bytemuck::zeroed_box();
    for levels in [[0, 0], [0, 1], [1, 0], [1, 1]] {
        for (first, code) in tables.first.iter_mut().zip(twin::FIRST_INDEX.codes) {
            first[levels[0]][levels[1]] =
                steps(code, levels, |symbol| (Symbol::first(symbol), symbol as u32));
        }
        for (choice, code) in twin::INDEX.codes.iter().enumerate() {
            tables.broken[choice][levels[0]] = later_steps(code, levels, false);
            tables.unbroken[choice][levels[0]][levels[1]] = later_steps(code, levels, true);
        }
    }
    tables.runs = from_fn(|previous| {
        from_fn(|pattern| {
            let byte = [(pattern << (u8::BITS - JXR_RUN_BITS)) as u8];
            let mut bits = Bits::new(&byte);
            let place = twin::place_after_zeros(&mut bits, previous).min(LAST_PLACE + 1);
            u16::from_le_bytes([bits.position() as u8, place as u8])
        })
    });
    tables.flags = twin::TABLES.flags.map(entries);
    tables.quadrant = twin::TABLES.quadrant.map(entries);
    tables.chroma_flags = [twin::TABLES.chroma_444[1], twin::TABLES.chroma_422[1]].map(entries);
    tables.dc_flags = entries(twin::VAL_DC_YUV.0);
    tables.lowpass_patterns = [twin::CBPLP_YUV444.0, twin::CBPLP_SUBSAMPLED.0].map(entries);
    tables.scans = twin::scans().map(|scan| scan.map(|(total, index)| total << 8 | u32::from(index)));
    tables.orders = from_fn(order);
    tables.families[JXR_FIRST_FAMILY as usize] = family(&twin::FIRST_INDEX);
    tables.families[JXR_INDEX_FAMILY as usize] = family(&twin::INDEX);
    tables.families[JXR_LEVEL_FAMILY as usize] = family(&twin::ABS_LEVEL_INDEX);
    tables.families[JXR_COUNT_FAMILY as usize] = family(&twin::NUM_CBPHP);
    tables.families[JXR_YUV_COUNT_FAMILY as usize] = family(&twin::NUM_BLKCBPHP_YUV);
    tables
}

fn entries<const N: usize>(code: [[u8; 2]; N]) -> [u16; N] {
    code.map(u16::from_le_bytes)
}

fn family<const N: usize>(own: &Family<N>) -> JxrFamily {
    let mut family = JxrFamily::zeroed();
    family.choices = own.codes.len() as u32;
    family.first_choice = own.first_choice() as u32;
    family.codes.iter_mut().zip(own.codes).for_each(|(to, code)| *to = entries(code.0));
    family.gains.iter_mut().zip(own.gains).for_each(|(to, gains)| to[..N].copy_from_slice(gains));
    family
}

/// `meaning` also gives the cell that counts a symbol, from the first code of luma or chroma on.
fn steps(code: &Code, levels: [usize; 2], meaning: impl Fn(usize) -> (Symbol, u32)) -> [u32; 256] {
    from_fn(|byte| {
        let byte = [byte as u8];
        let mut bits = Bits::new(&byte);
        let (symbol, cell) = meaning(code.read(&mut bits));
        let (index_len, context) = (bits.position() as u32, symbol.level_context());
        let sign = if bits.flag() { -1 } else { 1 };
        let level = symbol.over_one.then(|| twin::ABS_LEVEL_INDEX.codes[levels[context]].read(&mut bits));
        let value = sign * level.map_or(1, |level| twin::read_level(&mut bits, level));
        let (len, level, value) = if bits.overran() || value.abs() >= 1 << (31 - JXR_STEP_VALUE) {
            (index_len, level.map(|_| 0), 0)
        } else {
            (bits.position() as u32, level, value)
        };
        let level_cell = context as u32 * JXR_SYMBOLS + level.map_or(JXR_UNCOUNTED, |level| level as u32);
        let flags = u32::from(symbol.goes_on()) * JXR_GOES_ON
            + u32::from(symbol.zeros_follow()) * JXR_ZEROS_FOLLOW
            + u32::from(symbol.zeros_precede) * JXR_ZEROS_PRECEDE;
        len | flags
            | cell << JXR_STEP_SYMBOL
            | level_cell << JXR_STEP_LEVEL
            | (value as u32) << JXR_STEP_VALUE
    })
}

fn later_steps(code: &Code, levels: [usize; 2], unbroken: bool) -> [[u32; 256]; 4] {
    let cells = (1 + u32::from(unbroken)) * JXR_SYMBOLS;
    let usual = steps(code, levels, |symbol| (Symbol::later(symbol, unbroken, false), cells + symbol as u32));
    let [before_last, last] = twin::LAST_INDEX.each_ref().map(|code| {
        steps(code, levels, |symbol| (Symbol::later(symbol, unbroken, true), cells + JXR_UNCOUNTED))
    });
    [usual, before_last, last, [1 << JXR_STEP_VALUE; 256]]
}

fn order(halvings: usize) -> JxrOrder {
    let lanes = twin::LANES[halvings.min(1)];
    let in_turns =
        |order: &[usize]| order.iter().flat_map(|&index| [index as u8, 16 + index as u8]).collect();
    let [scan, refined]: [Vec<u8>; 2] = match halvings {
        0 => [Vec::new(), twin::PLAIN_ORDER.map(|index| index as u8).into()],
        _ => twin::SUBSAMPLED_ORDERS[halvings - 1].map(in_turns),
    };
    let mut order = JxrOrder::zeroed();
    order.columns = lanes.iter().rev().fold(0, |columns, &lane| columns << 4 | u64::from(lane));
    order.count = refined.len() as u64;
    order.scan[LAST_PLACE + 1 - scan.len()..].copy_from_slice(&scan);
    order.refined[..refined.len()].copy_from_slice(&refined);
    order
}
