// Lays out the document that `cometctl report --json` prints.
const byId = (id) => document.getElementById(id);
const run = JSON.parse(byId("data").textContent);
const observed = run.estimated_bytes !== undefined;

const byteUnits = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const bytePower = (value) => Math.floor(Math.log2(Math.max(value, 1)) / 10);
const bytes = (value) => `${brief(value / 1024 ** bytePower(value))} ${byteUnits[bytePower(value)]}`;
const seconds = (value) => value === 0 ? "0" : value < 1 ? `${brief(value * 1000)} ms` : `${brief(value)} s`;
const times = (value) => `${value.toFixed(1)}\u00d7`;
const percent = (value) => `${(100 * value).toFixed(value > 0 && value < 0.1 ? 1 : 0)}%`;
const count = (value) => value.toLocaleString("en");
const ratioOf = (item) => {
  const stored = item.estimated_bytes ?? item.stored_bytes;
  return stored ? item.saved_bytes / stored : null;
};
const moduleOf = (place) => place.module || "(model)";
const readerOf = (place) => place.op ? [place.op, place.field].filter(Boolean).join(".") : "(unknown)";
const parts = run.device_peak_parts ?? run.peak_parts;
const peak = Object.values(parts).reduce((sum, value) => sum + value, 0);
const color = (index) => `var(--c${index % 6})`;

function showSummary() {
  document.title = `libcomet: ${run.command}`;
  byId("command").textContent = run.command;
  byId("about").textContent = [
    new Date(run.started * 1000).toLocaleString(), run.host, run.framework, `policy ${run.policy}`,
    `${count(run.step)} step${run.step === 1 ? "" : "s"}`, run.ending,
    run.ranks.length > 1 && `rank ${run.rank} of ${run.ranks.length}; the worst is rank ${run.worst_rank}`,
  ].filter(Boolean).join(" \u00b7 ");
  byId("notes").append(...run.notes.map((note) => html("p", {class: "note"}, note)));
  const figures = [
    [run.device_peak_parts ? "Peak on the GPU" : "Peak memory", peak, bytes],
    ["Without libcomet", run.what_if?.without_libcomet_bytes, (value) => `\u2248${bytes(value)}`],
    ["Saved", run.saved_bytes, bytes],
    [observed ? "auto would store" : "Stored", run.estimated_bytes ?? run.stored_bytes, bytes],
    [observed ? "Estimated ratio" : "Ratio", ratioOf(run), times],
    ["Peak on the host", run.device_peak_parts && run.peak_bytes, bytes],
    ["Time in libcomet", run.library_seconds / run.seconds, percent],
    ["Gradient noise", run.measured_noise, brief],
    ["Noise not measured for", run.unmeasured_bytes || undefined, bytes],
  ];
  byId("figures").append(...figures.filter(([, value]) => Number.isFinite(value)).map(([name, value, format]) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, format(value)))));
}

function showPeak() {
  byId("peak-heading").textContent = run.peak_heading;
  bars(byId("parts"), Object.entries(parts).filter(([, value]) => value).map(([name, value]) => ({
    label: run.part_labels[name], value, text: `${bytes(value)} \u00b7 ${percent(value / peak)}`, color: `var(--${name})`,
  })), "This run has not measured it.");
  byId("cause").textContent = run.peak_cause ?? "";
  byId("advice").append(...[...run.advice, ...run.remarks].map(({headline, text, policy}) =>
    html("li", {}, headline ? html("b", {}, headline) : "", text, policy ? html("pre", {}, policy) : "")));
  byId("what-if").append(...(run.what_if?.in_words ?? [["No backward pass has run.", ""]]).flatMap(
    ([question, answer]) => [html("dt", {}, question), html("dd", {}, answer)]));
}

// What hardly changes lies at the bottom, so that the stack's outline is that of what does.
function drawCourse() {
  const course = run.peak_course?.length > 1 ? run.peak_course : [], names = Object.keys(run.part_labels);
  const upward = ["rest", "other_tensors", "weights", "optimizer", "gradients", "saved_stored", "saved_in_use",
                  "saved_restored", "working", "libcomet", "slack"];
  const tops = course.map(() => 0);
  // Each point is the highest since the one before, so it holds from then on.
  const series = upward.map((name) => ({
    name: run.part_labels[name], color: `var(--${name})`, band: true,
    points: course.flatMap((point, i) => {
      const own = point.parts[names.indexOf(name)];
      tops[i] += own;
      return [[course[i - 1]?.seconds ?? point.seconds, tops[i], own], [point.seconds, tops[i], own]];
    }),
  })).filter(({points}) => points.some(([, , own]) => own)).reverse();
  const start = (phase) => course.find((point) => point.phase === phase)?.seconds;
  chart(byId("course"), {
    title: "The job's memory over the step of its peak, in parts", height: 290, series,
    empty: "The whole job was not followed through the step of its peak.",
    x: {name: "time in the step", format: seconds}, y: {format: bytes, unit: 1024 ** bytePower(peak)},
    marks: [{x: start("backward"), label: "backward"}, {x: start("optimizer"), label: "optimizer"}],
  });
  if (run.peak_moment) byId("course-title").textContent = `Memory over step ${count(run.peak_moment.step)}, which has the peak`;
}

function showHolders() {
  const places = new Map(run.places.map((place) => [place.id, place]));
  const shown = run.peak.holders.slice(0, 8).map(({place, bytes: value}) => ({
    label: place === null ? "Held by the program too"
                          : `${moduleOf(places.get(place))} ${readerOf(places.get(place))}`,
    value, text: bytes(value),
  }));
  bars(byId("holders"), shown, "No step has been recorded in detail.");
  if (shown.length) {
    const rest = run.peak.held_bytes - shown.reduce((sum, item) => sum + item.value, 0);
    byId("holders").append(html("p", {class: "readout"}, `${bytes(run.peak.held_bytes)} in all` +
      (rest ? `, with ${bytes(rest)} in ${count(run.peak.holders.length - shown.length)} more` : "")));
  }
  const inUse = {reason: "in use", explanation: "held by the program too", bytes: run.in_use_bytes};
  bars(byId("uncompressed"), [...run.uncompressed, inUse].filter((item) => item.bytes).sort((a, b) => b.bytes - a.bytes).map((item) =>
    ({label: `${item.reason}: ${item.explanation}`, value: item.bytes, text: bytes(item.bytes)})), "Nothing.");
}

function drawCharts() {
  drawCourse();
  const memory = (column) => run.memory.map((row) => [row[0], row[column]]);
  chart(byId("memory"), {
    title: "Memory that saved tensors take over one step", empty: "No step has been recorded in detail.",
    series: [
      {name: "without compression", color: "var(--plain)", points: memory(1), steps: true, area: true},
      {name: "with libcomet", color: color(0), points: observed ? [] : memory(2), steps: true, area: true},
    ],
    x: {name: "time in the step", format: seconds},
    y: {format: bytes, unit: 1024 ** bytePower(Math.max(run.peak.plain_bytes, run.peak.held_bytes))},
    marks: [{x: run.backward_seconds, label: "backward"}],
  });

  // Bounds and noise are sampled at growing intervals, which a logarithmic axis spaces evenly.
  const x = {name: "step", format: count, log: run.step >= 30, whole: true};
  chart(byId("ratio"), {
    title: "Ratio over training", x, y: {format: (value) => `${brief(value)}\u00d7`}, empty: "No backward pass has run.",
    series: [{name: observed ? "estimated for auto" : "saved over stored", color: color(0),
              points: run.history.map((step) => [step.step, ratioOf(step)])}],
  });

  const bounds = ["relative", "absolute"].flatMap((kind) =>
    [...new Set(run.bounds.flatMap((entry) => Object.keys(entry[kind])))].map((role) => ({
      name: kind === "relative" ? role : `${role} (absolute)`,
      points: run.bounds.map((entry) => [entry.step, entry[kind][role]]),
    })));
  chart(byId("bounds"), {
    title: "The typical error bound of each role", x, y: {format: brief, log: true},
    series: bounds.map((series, i) => ({...series, color: color(i)})), empty: "No tensor was stored with an error bound.",
  });

  const noise = (key) => run.samples.map((sample) => [sample.step, sample[key]]);
  const sampled = run.samples.some((sample) => sample.measured_noise > 0 || sample.planned_noise > 0);
  chart(byId("noise"), {
    title: "Gradient noise over training", x, y: {format: brief}, empty: "This run has not measured it.",
    series: !sampled ? [] : [
      {name: "measured", color: color(0), points: noise("measured_noise")},
      {name: "planned", color: color(1), points: noise("planned_noise")},
      {name: "budget", color: "var(--plain)", dashed: true,
       points: run.method === "auto" ? [[1, run.gradient_noise], [run.step, run.gradient_noise]] : []},
    ],
    marks: run.samples.filter((sample) => sample.action).slice(-20).map((sample) => ({x: sample.step, label: "!"})),
  });
}

function showTables() {
  const column = (title, key, format) => ({title, value: typeof key === "string" ? (row) => row[key] : key, format});
  const figures = [...new Set(run.places.flatMap((place) => Object.keys(place.figures ?? {})))];
  const columns = [
    column("module", moduleOf),
    column("op.field", readerOf),
    column("saved", "saved_bytes", bytes),
    column("stored", "stored_bytes", bytes),
    column("under auto", "estimated_bytes", bytes),
    column("ratio", ratioOf, times),
    column("encoding", (place) => place.reason ? `${place.encoding}: ${place.reason}` : place.encoding),
    column("bound", (place) => place.relative_bound ?? place.absolute_bound,
           (value, place) => brief(value) + (place.relative_bound === undefined ? " abs" : " rms")),
    column("largest error", "largest_error", brief),
    column("noise share", "noise_share", percent),
    column("codec time", (place) => place.encode_seconds + place.decode_seconds, seconds),
    column("shape", (place) => place.shape.join("\u00d7")),
    column("type", "type"),
    column("role", "role"),
    ...figures.map((name) => column(name.replaceAll("_", " "), (place) => place.figures?.[name], brief)),
    column("source", (place) => place.source.split("/").slice(-2).join("/")),
  ];
  let filter;
  const showLayers = () => {
    filter = table(byId("layers"), columns, byId("each-layer").checked ? run.places : run.layers, "stored", true);
    filter(byId("filter").value);
  };
  showLayers();
  byId("each-layer").addEventListener("change", showLayers);
  byId("filter").addEventListener("input", (event) => filter(event.target.value));
  if (run.detail_step) {
    byId("memory-title").textContent = `Saved tensors over step ${count(run.detail_step)}`;
    byId("layers-title").textContent =
      `Layers at step ${count(run.detail_step)}${run.detail_thinned ? ", the smallest summed up" : ""}`;
  }

  byId("ranks-section").hidden = run.ranks.length < 2;
  table(byId("ranks"), [
    column("rank", "rank", (rank) => rank === run.worst_rank ? `${rank} (worst)` : `${rank}`),
    column("host", "host"),
    column("steps", "step", count),
    column("saved", (rank) => rank.largest.saved_bytes, bytes),
    column("stored", (rank) => rank.largest.stored_bytes, bytes),
    column("ratio", (rank) => rank.largest.ratio, times),
    column("peak", "peak_bytes", bytes),
    column("device peak", "device_peak_bytes", bytes),
    column("state", "ending"),
  ], run.ranks, "rank", false);
}

showSummary();
showPeak();
showHolders();
showTables();
drawCharts();
addEventListener("resize", drawCharts);
