#import "base.typ": accent, caution, data, faint, grey, report

#show: report.with(title: data.title, size: 10pt)
#show regex("\S{21,}"): it => it.text.clusters().chunks(10).map(part => box(part.join())).join()

#let small(body) = text(size: 8pt, fill: grey, body)
#let labelled(pairs, size) = grid(
  columns: (1fr,) * 3, column-gutter: 5mm, row-gutter: 4.5mm,
  ..pairs.map(((name, value)) => [#small(name) \ #text(size: size, weight: "bold", value)]),
)
#let listed(pairs) = grid(
  columns: (auto, 1fr), column-gutter: 4mm, row-gutter: 2.6mm,
  ..pairs.map(((name, value)) => (text(fill: grey, name), value)).flatten(),
)
#let embryo(one) = grid(
  columns: (if one.picture == none { 0mm } else { 40mm }, 1fr), column-gutter: 3mm,
  if one.picture != none { image(bytes(one.picture), format: "svg", width: 100%) },
  [#block(below: 3.5mm, text(size: 12pt, weight: "bold", one.label)) #text(size: 9pt, listed(one.facts))],
)
#let signature(who) = [#line(length: 100%, stroke: 0.5pt + grey) #v(-2.5mm) #small(who)]

#let body = {
  if data.synthetic { caution[A synthetic patient. Nothing here is real.] }
  block(width: 100%, inset: 10pt, radius: 3pt, fill: accent.lighten(90%), labelled(data.patient, 12pt))
  [= Transfer]
  labelled(data.transfer, 10pt)
  [= Embryos transferred]
  if data.embryos == () [The record does not say which embryos these were.]
  grid(columns: (1fr,) * calc.clamp(data.embryos.len(), 1, 2), gutter: 5mm, ..data.embryos.map(embryo))
  [= Notes]
  text(size: 9pt, listed(data.notes))
}

// Ten embryos or a long reason shrink the body, so that the signatures stay on its page.
#block(height: 1fr, width: 100%, layout(space => {
  let whole = block(width: space.width, breakable: false, body)
  let factor = calc.min(1, space.height / measure(whole).height) * 100%
  place(scale(factor, origin: top + left, reflow: true, block(height: measure(whole).height, whole)))
}))
#v(14mm)
#grid(columns: (1fr,) * 3, gutter: 8mm, ..("Embryologist", "Witness", "Doctor").map(signature))
#small(data.printed)
