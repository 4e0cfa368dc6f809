// Charts, bars and tables that know nothing of reports. Every string goes into a text node.
"use strict";

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const breakable = (text) => text.split(/(?<=\.)(?=\D)/).flatMap((part, i) => i ? [html("wbr"), part] : [part]);

const brief = (value) => String(Number(value.toPrecision(3)));
const largest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const smallest = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);

// Maps data to 0..1. A linear axis starts at 0, and its ticks are round multiples of `unit`.
function axis(values, {log = false, unit = 1, whole = false, pad = false}, count) {
  if (log) {
    let [low, high] = [smallest(values), largest(values)].map(Math.log10);
    if (pad || low === high) [low, high] = [low - 0.2, high + 0.2];
    const stride = Math.ceil((high - low) / count), multiples = high - low < 2.5 ? [1, 2, 5] : [1], ticks = [];
    for (let power = Math.floor(low); power <= high; power += stride) {
      ticks.push(...multiples.filter((n) => power + Math.log10(n) >= low && power + Math.log10(n) <= high)
                             .map((n) => n * 10 ** power));
    }
    return {ticks, at: (value) => (Math.log10(value) - low) / (high - low)};
  }
  let high = Math.max(largest(values), 0) / unit || 1;
  const decade = 10 ** Math.floor(Math.log10(high / count));
  const stride = Math.max([1, 2, 5, 10].find((n) => n * decade * count >= high) * decade, whole ? 1 : 0);
  if (pad) high = Math.ceil(high / stride) * stride;
  const ticks = Array.from({length: Math.floor(high / stride + 1e-9) + 1}, (_, i) => i * stride * unit);
  return {ticks, at: (value) => value / unit / high};
}

// Each series is {name, color, points: [[x, y, own?]], steps?, area?, band?, dashed?}; each mark is {x, label}.
// A band is filled down to the axis, so a stack lists its top first, and `own` is the thickness to read out.
function chart(parent, {title, series, x, y, marks = [], height = 190, empty}) {
  const drawable = ([a, b]) => Number.isFinite(a) && Number.isFinite(b) && (!y.log || b > 0) && (!x.log || a > 0);
  series = series.map((s) => ({...s, points: s.points.filter(drawable)})).filter((s) => s.points.length);
  if (!series.length) return parent.replaceChildren(html("p", {class: "quiet"}, empty));

  const width = parent.clientWidth, left = 58, right = width - 16, top = 16, bottom = height - 22;
  const all = series.flatMap((s) => s.points);
  const xs = axis(all.map((p) => p[0]), x, Math.max(2, Math.floor(width / 90)));
  const ys = axis(all.map((p) => p[1]), {...y, pad: true}, 5);
  const px = (value) => (left + xs.at(value) * (right - left)).toFixed(1);
  const py = (value) => (bottom - ys.at(value) * (bottom - top)).toFixed(1);
  const picture = svg("svg", {width, height, role: "img", "aria-label": title});

  for (const tick of ys.ticks) {
    picture.append(svg("line", {x1: left, x2: right, y1: py(tick), y2: py(tick)}),
                   svg("text", {x: left - 6, y: py(tick), dy: 4, "text-anchor": "end"}, y.format(tick)));
  }
  for (const tick of xs.ticks) {
    picture.append(svg("text", {x: px(tick), y: height - 6, "text-anchor": "middle"}, x.format(tick)));
  }
  for (const {points, color, steps, area, band, dashed} of series) {
    const path = points.map(([a, b], i) => !i ? `M${px(a)} ${py(b)}` : steps ? `H${px(a)}V${py(b)}` : `L${px(a)} ${py(b)}`).join("");
    if (band) {
      picture.append(svg("path", {class: "band", d: `${path}V${bottom}H${px(points[0][0])}Z`, fill: color}));
      continue;
    }
    if (area) picture.append(svg("path", {d: `${path}V${bottom}H${px(points[0][0])}Z`, fill: color, opacity: 0.18}));
    picture.append(svg("path", {class: "series", d: path, fill: "none", stroke: color, "stroke-width": 1.6,
                                "stroke-dasharray": dashed ? "5 4" : "none"}));
    if (points.length <= 24 && !dashed && !steps) {
      picture.append(...points.map(([a, b]) => svg("circle", {cx: px(a), cy: py(b), r: 2.5, fill: color})));
    }
  }
  for (const mark of marks.filter((m) => drawable([m.x, 1]))) {
    const anchor = px(mark.x) > right - 20 ? "end" : "middle";
    picture.append(svg("line", {class: "mark", x1: px(mark.x), x2: px(mark.x), y1: top, y2: bottom}),
                   svg("text", {x: px(mark.x), y: top - 5, "text-anchor": anchor}, mark.label));
  }

  const readout = html("div", {class: "readout"}, x.name);
  picture.addEventListener("pointermove", (event) => {
    const pointer = event.clientX - picture.getBoundingClientRect().left;
    const nearest = (points) =>
      points.reduce((a, b) => Math.abs(px(b[0]) - pointer) < Math.abs(px(a[0]) - pointer) ? b : a);
    const values = series.map((s) => `${s.name} ${y.format(nearest(s.points).at(-1))}`);
    readout.textContent = `${x.name} ${x.format(nearest(all)[0])}: ${values.join(", ")}`;
  });
  picture.addEventListener("pointerleave", () => { readout.textContent = x.name; });
  const keys = series.map((s) => html("span", {}, html("i", {style: `background: ${s.color}`}), s.name));
  parent.replaceChildren(html("div", {class: "legend"}, ...keys), picture, readout);
}

// Each item is {label, value, text, color?}.
function bars(parent, items, empty) {
  const longest = largest(items.map((item) => item.value));
  parent.replaceChildren(...items.map(({label, value, text, color = "var(--c0)"}) =>
    html("div", {class: "bar", title: label}, html("p", {}, html("span", {}, label), html("span", {}, text)),
         html("div", {style: `width: ${100 * value / longest}%; background: ${color}`}))));
  if (!items.length) parent.append(html("p", {class: "quiet"}, empty));
}

// Each column is {title, value(row), format?}; one with a format holds numbers. Returns a function that filters.
function table(parent, allColumns, rows, sortedBy, descending) {
  const absent = (value) => value === undefined || value === null || value === "";
  const columns = allColumns.filter((column) => rows.some((row) => !absent(column.value(row))));
  const collator = new Intl.Collator("en", {numeric: true});
  const kind = (column) => ({class: column.format ? "number" : "text"});
  const body = html("tbody");
  const entries = rows.map((row) => {
    const texts = columns.map(({value, format}) => absent(value(row)) ? "" : format ? format(value(row), row) : value(row));
    const cells = texts.map((text, i) => html("td", {...kind(columns[i]), title: text}, ...breakable(text)));
    return {row, node: html("tr", {}, ...cells), search: texts.join("\n").toLowerCase()};
  });
  const headers = columns.map((column) => {
    const header = html("th", {...kind(column), scope: "col"}, html("button", {type: "button"}, column.title));
    header.addEventListener("click", () => {
      const order = header.getAttribute("aria-sort");
      sort(column, order ? order === "ascending" : Boolean(column.format));
    });
    return header;
  });
  function sort(column, down) {
    headers.forEach((header) => header.removeAttribute("aria-sort"));
    headers[columns.indexOf(column)].setAttribute("aria-sort", down ? "descending" : "ascending");
    entries.sort((first, second) => {
      const [a, b] = [column.value(first.row), column.value(second.row)];
      if (absent(a) || absent(b)) return absent(a) - absent(b);
      return (column.format ? a - b : collator.compare(a, b)) * (down ? -1 : 1);
    });
    body.replaceChildren(...entries.map((entry) => entry.node));
  }
  const none = html("p", {class: "quiet"}, "Nothing to show.");
  const filter = (text) => {
    for (const entry of entries) entry.node.hidden = !entry.search.includes(text.trim().toLowerCase());
    none.hidden = entries.some((entry) => !entry.node.hidden);
  };
  parent.replaceChildren(html("table", {}, html("thead", {}, html("tr", {}, ...headers)), body), none);
  if (rows.length) sort(columns.find((column) => column.title === sortedBy), descending);
  filter("");
  return filter;
}
