// What every PDF shares. Strings from `data` are shown as they are: never pass one to `eval`.
#let data = json(bytes(sys.inputs.data))

#let ink = rgb("#1c2530")
#let grey = rgb("#5a6572")
#let faint = rgb("#dde2e7")
#let accent = rgb("#0072b2")

// Use as `#show: report.with(title: data.title)`.
#let report(title: "", size: 9pt, body) = {
  set document(title: title)
  set text(font: "DejaVu Sans", size: size, fill: ink, lang: "en")
  set par(leading: 0.62em, spacing: 1em)
  set page(
    paper: "a4",
    margin: (x: 17mm, top: 18mm, bottom: 20mm),
    footer: context {
      set text(size: 7pt, fill: grey)
      [ivfkit is decision support and not an approved medical device. It proposes; a person decides.]
      h(1fr)
      counter(page).display("1 / 1", both: true)
    },
  )
  show heading: it => block(
    width: 100%, above: 1.6em, below: 0.8em, inset: (bottom: 4pt), sticky: true,
    stroke: (bottom: 0.5pt + faint), text(size: size * 1.25, it.body),
  )
  block(below: 0.8em, text(fill: accent, weight: "bold", tracking: 0.06em)[ivfkit])
  block(below: 1.4em, text(size: size * 1.8, weight: "bold", title))
  body
}

#let caution(body) = block(
  width: 100%, inset: (x: 8pt, y: 6pt), fill: rgb("#fdf6e5"),
  stroke: (left: 2pt + rgb("#e69f00")), body,
)

// `numeric` says which columns are set flush right.
#let ruled-table(columns, rows, caption: "", numeric: ()) = {
  if caption != "" {
    block(sticky: true, above: 1.4em, below: 0.6em, text(size: 0.95em, weight: "bold", caption))
  }
  let cells(width) = table(
    columns: width,
    align: (x, _) => if numeric.at(x, default: false) { right } else { left },
    inset: (x: 0.45em, y: 0.5em),
    stroke: (_, y) => (bottom: if y == 0 { 0.5pt + ink } else { 0.4pt + faint }),
    table.hline(stroke: 0.8pt + ink),
    table.header(..columns.map(name => table.cell(align: bottom, strong(name)))),
    ..rows.flatten(),
    table.hline(stroke: 0.8pt + ink),
  )
  // Widths in ems: what a column needs for its longest word, and wants so as not to wrap.
  let longest(texts) = texts.fold(1, (most, cell) => calc.max(most, cell.codepoints().len()))
  let needs = ()
  let wants = ()
  for (i, name) in columns.enumerate() {
    let body = rows.map(row => row.at(i))
    let word = calc.min(longest(body.map(cell => cell.split()).flatten()), 20)
    needs.push(calc.max(0.64 * word, 0.68 * calc.min(longest(name.split()), 20)) + 1.1)
    wants.push(calc.max(needs.last() + 0.1, 0.57 * calc.min(longest(body), 60) + 1.3))
  }
  // A file's name has no place to break, and would run over the next column.
  show regex("\S{21,}"): it => it.text.clusters().chunks(12).map(part => box(part.join())).join()
  layout(space => {
    let roomy = calc.clamp((space.width / wants.sum()).pt(), 0.76 * text.size.pt(), 0.88 * text.size.pt())
    let size = calc.min(roomy * 1pt, space.width / needs.sum())
    let spare = space.width / size - needs.sum()
    let unmet = wants.sum() - needs.sum()
    let width = needs.zip(wants).map(((need, want)) => size * if spare < unmet {
      need + (want - need) * spare / unmet
    } else {
      want + (spare - unmet) / columns.len()
    })
    set text(size: size)
    let short = rows.len() <= 12 and rows.flatten().map(str.len).sum(default: 0) < 1500
    block(breakable: not short, cells(width))
  })
}

// An SVG at its own size, or smaller where the page demands it.
#let drawing(svg) = layout(space => {
  let natural = measure(image(bytes(svg), format: "svg"))
  let factor = calc.min(1, space.width / natural.width, 225mm / natural.height)
  align(center, image(bytes(svg), format: "svg", width: natural.width * factor))
})

// Shows the `blocks` of reports.layout.laid_out.
#let show-blocks(blocks) = for item in blocks {
  if item.kind == "heading" {
    heading(item.text)
  } else if item.kind == "paragraph" {
    par(item.text)
  } else if item.kind == "caution" {
    caution(item.text)
  } else if item.kind == "table" {
    ruled-table(item.columns, item.rows, caption: item.caption, numeric: item.numeric)
  } else {
    block(breakable: false, width: 100%, above: 1.5em, below: 1.5em, {
      drawing(item.svg)
      text(size: 0.88em, fill: grey)[*Figure #item.number.* #item.caption]
    })
  }
}
