//! The race as bars, each event on a scale of its own.

use super::Lane;
use crate::quantile;

const LEFT: f64 = 165.0;
const LONGEST: f64 = 380.0;
const ROW: usize = 22;

/// It has its own background, so that it reads the same on light and dark pages.
pub fn draw(events: &[(&str, Vec<Lane>)]) -> String {
    let (mut body, mut y) = (String::new(), 24);
    for (title, lanes) in events {
        y += ROW + 10;
        body += &format!("<text x='12' y='{y}' font-weight='bold'>{title}</text>\n");
        let scale = LONGEST / lanes.iter().flat_map(Lane::pauses).fold(0.001, f64::max);
        for lane in lanes {
            y += ROW;
            body += &bar(lane, y, scale);
        }
    }
    let height = y + 16;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='620' height='{height}' \
         viewBox='0 0 620 {height}' font-family='sans-serif' font-size='12' fill='#1f2328'>\n\
         <rect x='0.5' y='0.5' width='619' height='{}' rx='6' fill='#fff' stroke='#d0d7de'/>\n\
         <text x='12' y='24'>Time with no acknowledged write: median and range. \
         Each event has its own scale.</text>\n{body}</svg>\n",
        height - 1
    )
}

fn bar(lane: &Lane, y: usize, scale: f64) -> String {
    let [low, median, high] = [0.0, 0.5, 1.0].map(|share| quantile(&mut lane.pauses(), share));
    let (name, colour) = (lane.name, if lane.is_ours { "#4493f8" } else { "#afb8c1" });
    let (width, from, to) = (median * scale, LEFT + low * scale, LEFT + high * scale);
    let (top, middle, label) = (y - 12, y - 4, to + 6.0);
    format!(
        "<text x='12' y='{y}'>{name}</text>\
         <rect x='{LEFT}' y='{top}' width='{width:.1}' height='16' fill='{colour}'/>\
         <path d='M{from:.1} {middle}H{to:.1}' stroke='#1f2328' stroke-width='1.5'/>\
         <text x='{label:.1}' y='{y}'>{median:.2} s</text>\n"
    )
}
