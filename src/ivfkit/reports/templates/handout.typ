#import "base.typ": accent, data, faint, grey, report

#show: report.with(title: data.title, size: 10.5pt)

// The icons differ in shape or fill as well as in colour, for a black-and-white printer.
#let draw-icon(icon, size) = box(width: size, height: size, align(center + horizon, {
  if icon == "baby" {
    circle(radius: 0.4 * size, fill: accent)
  } else if icon == "twins" {
    rotate(45deg, square(size: 0.64 * size, fill: rgb("#e69f00"), stroke: 0.6pt + black))
  } else {
    circle(radius: 0.37 * size, stroke: 0.6pt + grey.lighten(35%))
  }
}))

#let draw-array(groups) = grid(
  columns: 10,
  ..groups.map(group => (draw-icon(group.icon, 5.2mm),) * group.count).flatten(),
)

#let draw-legend(groups) = for group in groups {
  block(spacing: 0.55em)[#box(baseline: 18%, draw-icon(group.icon, 4mm)) *#group.number* #group.text]
}

#block(
  width: 100%, inset: 11pt, radius: 3pt, fill: accent.lighten(90%), below: 1.5em,
  text(size: 14pt, weight: "bold", data.headline),
)

#grid(
  columns: (52mm,) * data.arrays.len(),
  column-gutter: 10mm,
  row-gutter: 0.9em,
  ..data.arrays.map(picture => text(size: 11.5pt, weight: "bold", picture.title)),
  ..data.arrays.map(picture => draw-array(picture.groups)),
  ..data.arrays.map(picture => draw-legend(picture.groups)),
  ..data.arrays.map(picture => text(size: 8.5pt, fill: grey, picture.caption)),
)

= What this means

Each mark in a picture is one woman out of 100.

#list(tight: false, spacing: 0.9em, ..data.points)

#v(1fr)
#line(length: 100%, stroke: 0.5pt + faint)
#text(size: 8.5pt, fill: grey, data.footnotes.join(" "))
