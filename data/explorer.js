"use strict";
// Texts reach the page only as text nodes: nothing here parses a string as HTML.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const PAGE = 100, EXAMPLES = 6, CONCEPTS = 25, BINS = 24, CONTEXT = 110, WIDE = 4; // over WIDE views, each gets less room

function make(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat()) node.append(child);
  return node;
}

function unpack({ type, base64 }) {
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new window[type](bytes.buffer);
}

const unpacked = (item) => ({ ...item, ...Object.fromEntries(Object.entries(item.arrays).map(([name, array]) => [name, unpack(array)])) });
const { ids, peaks, universality, nearest, cosines } = unpacked(data);
// In a view, text t owns words firstWord[t] to firstWord[t + 1], and word w owns entries firstEntry[w] to firstEntry[w + 1].
const views = data.views.map(unpacked);
const range = (n) => Array.from({ length: n }, (_, i) => i);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const count = (n) => n.toLocaleString("en");
const percent = (share) => `${(100 * share).toFixed(share < 0.01 && share > 0 ? 2 : 1)}%`;
const isolated = (words, gap) => words.flatMap((word, i) => [i ? gap : "", make("bdi", {}, word)]);
const activation = (f, level) => Number((peaks[f] * level / 255).toPrecision(3));

const has = (view, t) => view.firstWord[t + 1] > view.firstWord[t];

// Among many views, some have no text with the concept and only faint firings on other words. So the strongest come first.
const byStrength = (f) => (views.length > WIDE ? views.filter((view) => view.texts_fired[f]).sort((a, b) => b.top_levels[f] - a.top_levels[f]) : views);
const telling = (f) => byStrength(f).filter((view) => views.length <= WIDE || view.top_levels[f] > 255 / 3);

const features = range(ids.length).map((f) => ({
  f,
  id: ids[f],
  words: [...new Set(telling(f).sort((a, b) => (b === views[0]) - (a === views[0])).map((view) => view.words[f][0]).filter(Boolean))].slice(0, 4),
  universality: Number(universality[f].toFixed(2)), // as it is shown, so that the filter agrees with the column
  frequency: sum(views.map((view) => view.texts_fired[f])) / sum(views.map((view) => view.size)),
  language: data.languages[f],
  isRare: data.languages[f] === "rare",
}));

// ---- Reading the codes

function levelsOf(view, f, firstWord, endWord) {
  const levels = new Uint8Array(endWord - firstWord), { firstEntry, features, values } = view;
  for (let word = firstWord; word < endWord; word++)
    for (let entry = firstEntry[word], end = firstEntry[word + 1]; entry < end; entry++)
      if (features[entry] === f) levels[word - firstWord] = values[entry];
  return levels;
}

function eachEntry(view, word, visit) {
  for (let entry = view.firstEntry[word]; entry < view.firstEntry[word + 1]; entry++) visit(view.features[entry], view.values[entry]);
}

const wordOf = (view, text, word) => view.texts?.[text]?.slice(view.spans[2 * word], view.spans[2 * word + 1]) ?? "";
const strongest = (levels) => levels.reduce((best, level, i) => (level > levels[best] ? i : best), 0);

// ---- Searching. Case, accents, vowel points and the shape of an apostrophe do not matter.

const fold = (text) => text.toLowerCase().normalize("NFKD").replace(/[\u0300-\u036f\u0591-\u05c7\u064b-\u065f]/g, "").replace(/[‘’ʼ]/g, "'").replaceAll("ς", "σ");
const folded = (view) => (view.folded ??= view.texts?.map((text) => fold(text ?? "")) ?? []);
const isLetter = (character) => /[\p{L}\p{M}\p{N}]/u.test(character ?? "");

// Each feature's sum of squared activations where the query is a whole word, starts a word, and lies inside one.
function massOn(query) {
  const masses = range(3).map(() => new Float64Array(ids.length));
  for (const view of views)
    folded(view).forEach((plain, t) => {
      if (!plain.includes(query)) return;
      const text = view.texts[t], bounds = [];
      let done = 0, place = 0;
      for (const at of view.spans.subarray(2 * view.firstWord[t], 2 * view.firstWord[t + 1])) {
        bounds.push((place += fold(text.slice(done, at)).length));
        done = Math.max(done, at);
      }
      for (let start = plain.indexOf(query); start >= 0; start = plain.indexOf(query, start + query.length)) {
        const end = start + query.length, isEdge = (at, beyond) => !isLetter(plain[beyond]) || bounds.includes(at);
        const mass = masses[!isEdge(start, start - 1) ? 2 : isEdge(end, end) ? 0 : 1];
        for (let i = 0; 2 * i < bounds.length && bounds[2 * i] < end; i++)
          if (bounds[2 * i + 1] > start) eachEntry(view, view.firstWord[t] + i, (f, level) => (mass[f] += (peaks[f] * level) ** 2));
      }
    });
  return masses;
}

// ---- Pieces

const thumbnail = (view, t) => make("img", { src: view.images[t], alt: `${view.name}, row ${data.rows[t]}` });
const link = (text) => make("button", { className: "link" }, text); // its row handles the click
const faint = (...children) => make("p", { className: "faint" }, ...children);

// By most of its letters: the browser's own rule looks only at the first, which may be a name or a tag.
function direction(text) {
  const letters = (pattern) => text.match(pattern)?.length ?? 0;
  return 2 * letters(/[\p{sc=Arab}\p{sc=Hebr}\p{sc=Syrc}\p{sc=Thaa}\p{sc=Nkoo}]/gu) > letters(/\p{L}/gu) ? "rtl" : "ltr";
}

// A text with the words on which feature f fires marked. An excerpt is cut around the strongest.
function item(view, t, f, isExcerpt) {
  if (view.images) return thumbnail(view, t);
  if (!view.texts) return faint("no text");
  const text = view.texts[t], first = view.firstWord[t], levels = levelsOf(view, f, first, view.firstWord[t + 1]);
  const centre = view.spans[2 * (first + strongest(levels))];
  const whole = (at) => at + (text.codePointAt(at - 1) > 0xffff); // never half a character
  const opening = view.spans[2 * (first + levels.findIndex((_, i) => view.spans[2 * (first + i)] >= centre - CONTEXT))];
  const from = isExcerpt && centre > CONTEXT ? opening : 0, to = isExcerpt ? whole(from + 2 * CONTEXT) : text.length;
  const node = make("p", { className: "text", dir: direction(text) }, from ? "…" : "");
  let done = from;
  levels.forEach((level, i) => {
    const start = Math.max(done, view.spans[2 * (first + i)]), end = Math.min(to, view.spans[2 * (first + i) + 1]);
    if (!level || end <= start) return;
    node.append(text.slice(done, start), make("mark", { title: activation(f, level), style: `--strength:${0.1 + 0.9 * level / 255}` }, text.slice(start, end)));
    done = end;
  });
  node.append(text.slice(done, to), to < text.length ? "…" : "");
  return node;
}

function bar(share) {
  return make("div", { className: "bar" }, make("div", { style: `width:${100 * share}%` }));
}

function histogram(f, levels) {
  const bins = Array(BINS).fill(0);
  for (const level of levels) if (level) bins[Math.floor(level * BINS / 256)]++;
  const tallest = Math.log1p(Math.max(1, ...bins));
  return [
    make("div", { className: "histogram", role: "img", ariaLabel: `Histogram of ${sum(bins)} activations` },
      bins.map((n) => make("div", { title: count(n), style: `height:${100 * Math.log1p(n) / tallest}%` }))),
    make("div", { className: "axis faint" }, ["0", `${count(sum(bins))} firings, log scale`, activation(f, 255)].map((each) => make("span", {}, each))),
  ];
}

// Shows `size` of `items` in `holder`, and returns a button that shows more.
function paged(holder, items, size, draw) {
  let shown = 0;
  const more = make("button", { className: "more" }, "Show more");
  (more.onclick = () => {
    holder.append(...items.slice(shown, (shown += size)).flatMap((each, i) => draw(each, shown - size + i)));
    more.dataset.pages = shown / size;
    more.hidden = shown >= items.length;
  })();
  return more;
}

function table(className, headings, items, size, draw) {
  const body = make("tbody"), more = paged(body, items, size, draw);
  return [make("table", { className }, make("thead", {}, make("tr", {}, headings)), body), more];
}

const cell = (...children) => make("td", {}, ...children);

// ---- A feature

function featureColumn(view, f) {
  const levels = levelsOf(view, f, 0, view.firstWord.at(-1)), found = [];
  data.rows.forEach((_, t) => {
    const own = levels.subarray(view.firstWord[t], view.firstWord[t + 1]), level = own[strongest(own)];
    if (level) found.push({ t, level });
  });
  const examples = make("div");
  const more = paged(examples, found.sort((a, b) => b.level - a.level), views.length > WIDE ? 2 : EXAMPLES, ({ t, level }) =>
    make("div", { className: "example", onclick: () => getSelection().isCollapsed && go("text", t) },
      item(view, t, f, true), faint(`${activation(f, level)} · `, link(`row ${data.rows[t]}`))));
  return make("section", {},
    make("h3", {}, make("bdi", {}, view.name), make("span", { className: "faint rate" }, `${percent(found.length / Math.max(1, view.size))} of texts`)),
    bar(found.length / view.size / Math.max(...views.map((each) => each.texts_fired[f] / Math.max(1, each.size)))),
    found.length ? [faint(isolated(view.words[f], ", ")), ...(views.length > WIDE ? [] : histogram(f, levels)), examples, more] : faint("It never fires here."));
}

function featurePage(f) {
  const { id, words, universality, frequency, isRare } = features[f], size = nearest.length / ids.length;
  const shown = byStrength(f), silent = views.filter((view) => !shown.includes(view));
  const shared = views.length > 1 ? `Universality ${universality.toFixed(2)}${isRare ? " (from under 10 texts)" : ""} · ` : "";
  const near = range(size).map((i) => {
    const other = features[nearest[f * size + i]];
    return make("button", { onclick: () => go("feature", other.f) },
      make("span", { className: "link" }, `#${other.id} `), isolated(other.words.slice(0, 2), " · "), make("span", { className: "faint" }, ` ${(cosines[f * size + i] / 100).toFixed(2)}`));
  });
  return [
    make("div", {}, make("h2", {}, `#${id} `, isolated(words, " · ")), faint(`${shared}fires on ${percent(frequency)} of texts`)),
    views.length > WIDE ? make("p", { className: "glossary" }, telling(f).map((view) => make("span", {}, make("span", { className: "faint" }, `${view.name} `), make("bdi", {}, view.words[f][0] ?? "")))) : "",
    make("div", { className: "columns" }, shown.map((view) => featureColumn(view, f))),
    silent.length ? faint(`It fires on no text in ${silent.map((view) => view.name).join(", ")}.`) : "",
    make("div", { className: "near" }, faint("Nearest, by decoder cosine:"), near),
  ];
}

// ---- A text

function textPage(t, { among = "all" }) {
  const present = views.filter((view) => has(view, t)), concepts = new Map(); // for each feature, its strongest word in each view
  present.forEach((view, v) => {
    for (let word = view.firstWord[t]; word < view.firstWord[t + 1]; word++)
      eachEntry(view, word, (f, level) => {
        const best = concepts.get(f) ?? concepts.set(f, present.map(() => ({ level: 0 }))).get(f);
        if (level > best[v].level) best[v] = { level, word };
      });
  });
  const ranked = [...concepts].map(([f, best]) => ({ f, best, total: peaks[f] * sum(best.map((each) => each.level)) })).sort((a, b) => b.total - a.total);
  const columns = make("div", { className: "columns pinned" });
  const mark = (f) => columns.replaceChildren(...present.map((view) => make("section", {}, make("h3", {}, view.name), item(view, t, f, false))));
  const nFiring = ({ best }) => best.filter((each) => each.level).length;
  const choices = {
    all: ranked,
    "in every column": ranked.filter((each) => nFiring(each) === present.length),
    "not in every column": ranked.filter((each) => nFiring(each) < present.length),
    ...Object.fromEntries(present.map((view, v) => [`only in ${view.name}`, ranked.filter((each) => nFiring(each) === 1 && each.best[v].level)])),
  };
  const chooser = make("select", { id: "among", onchange: () => { show(state.open, { among: chooser.value }); byId("among").focus(); } },
    Object.entries(choices).slice(0, present.length > 1 ? undefined : 1).map(([name, found]) => new Option(`${name} (${count(found.length)})`, name, false, name === among)));
  mark(choices[among][0]?.f);
  const concept = ({ f, best }) => {
    const row = make("tr", { onclick: () => go("feature", f), onmouseenter: () => mark(f) },
      cell(link(`#${ids[f]}`)), cell(isolated(features[f].words, " · ")),
      best.map(({ level, word }, v) => level
        ? cell(make("span", { className: "faint" }, `${activation(f, level)} `), make("bdi", {}, wordOf(present[v], t, word).slice(0, 80)), bar(level / 255))
        : cell(faint("silent"))));
    row.addEventListener("focusin", () => mark(f));
    return row;
  };
  const headings = ["#", "Concept", ...present.map((view) => view.name)].map((name) => make("th", {}, name));
  const [listing, more] = table("concepts", headings, choices[among], CONCEPTS, concept);
  listing.style.minWidth = `${200 + 90 * present.length}px`;
  return [
    make("h2", {}, `Row ${data.rows[t]}`), columns,
    faint(make("label", {}, "Features ", chooser), " Point at one to mark its words."),
    make("div", { className: "scrolling" }, listing), more,
  ];
}

// ---- The lists

const state = { list: "feature", sort: views.length > 1 ? "universality" : "frequency", descending: true, byMatch: false, open: "" };
const COLUMNS = { id: "#", words: "Words", universality: "Universality", frequency: "Frequency", language: "Language" };
const HINTS = {
  universality: "Pearson's r of the activation over translations. Features that fire on under 10 texts come last.",
  frequency: "The share of texts that it fires on",
  language: "Only: ten times as often as in any other. Mostly: twice as often. Shared: in all. Some: in several. Rare: on under 10 texts.",
};
const collator = new Intl.Collator();

function compare(a, b) {
  const { sort, descending } = state, sign = descending ? -1 : 1;
  if (sort === "words" || sort === "language") return sign * collator.compare(String(a[sort]), String(b[sort]));
  return (sort === "universality" && a.isRare - b.isRare) || sign * (a[sort] - b[sort]);
}

function heading([name, title]) {
  const isSorted = state.sort === name && !state.byMatch;
  const onclick = () => {
    Object.assign(state, { sort: name, byMatch: false, descending: isSorted ? !state.descending : name === "universality" || name === "frequency" });
    showList();
    byId("list").querySelector("[aria-sort] button").focus();
  };
  return make("th", { title: HINTS[name] ?? "", ariaSort: isSorted ? (state.descending ? "descending" : "ascending") : null }, make("button", { onclick }, title));
}

function listRow(kind, number, name, ...cells) {
  const button = Object.assign(link(name), { tabIndex: -1 }); // the list is one stop for Tab, and the arrows move within it
  const row = make("tr", { onclick: () => go(kind, number), ariaCurrent: String(state.open === address(kind, number)) }, cell(button), ...cells);
  row.dataset.address = address(kind, number);
  return row;
}

function featureList(query) {
  const wanted = Number(query.match(/^#?(\d+)$/)?.[1]), language = byId("language").value;
  const masses = !query ? null : /^#\d+$/.test(query) ? [] : massOn(query), isByMatch = masses && state.byMatch;
  const [universality, frequency] = ["least-universality", "least-frequency"].map((id) => byId(id).valueAsNumber);
  const found = features.filter((each) =>
    (!masses || each.id === wanted || masses.some((mass) => mass[each.f])) && !(each.universality < universality) && !(100 * each.frequency < frequency) &&
    (!language || each.language === language || each.language === language.replace(/^mostly/, "only")));
  const byMatch = (a, b) => (b.id === wanted) - (a.id === wanted) || masses.reduce((order, mass) => order || mass[b.f] - mass[a.f], 0);
  found.sort(isByMatch ? byMatch : compare);
  byId("count").textContent = `${found.length < ids.length ? `${count(found.length)} of the ` : ""}${count(ids.length)} features that fire${isByMatch ? ", best match first" : ""}`;
  const firstRare = state.sort === "universality" && !isByMatch ? found.findIndex((each) => each.isRare) : -1;
  return table("features", Object.entries(COLUMNS).map(heading), found, PAGE, (each, i) => [
    ...(i === firstRare ? [make("tr", {}, make("th", { colSpan: 5, className: "divider faint" }, "These fire on under 10 texts, too few to tell"))] : []),
    listRow("feature", each.f, each.id, cell(isolated(each.words, " · ")),
      make("td", { className: each.isRare ? "faint" : "" }, views.length > 1 ? each.universality.toFixed(2) : ""),
      cell(percent(each.frequency)), make("td", { className: each.language.includes(" ") ? "" : "faint" }, each.language))]);
}

function textList(query) {
  const wanted = query.match(/^#(\d+)$/)?.[1];
  const matching = (t) => (query && !wanted ? views.find((view) => folded(view)[t]?.includes(query)) : views.find((view) => view.texts?.[t]) ?? views[0]);
  const found = range(data.rows.length).filter((t) => (wanted ? data.rows[t] === Number(wanted) : matching(t)));
  byId("count").textContent = `${count(found.length)} of ${count(data.rows.length)} texts`;
  return table("texts", ["Row", "Text"].map((name) => make("th", {}, name)), found, PAGE, (t) => {
    const view = matching(t), text = view.texts?.[t]?.slice(0, 200) ?? "";
    return listRow("text", t, data.rows[t], make("td", { dir: direction(text) }, view.images ? thumbnail(view, t) : text));
  });
}

const listButtons = () => [...byId("list").querySelectorAll("tbody button")];

function showList() {
  const isFeatures = state.list === "feature";
  byId("features-tab").ariaPressed = isFeatures;
  byId("texts-tab").ariaPressed = byId("filters").hidden = !isFeatures;
  byId("list").replaceChildren(...(isFeatures ? featureList : textList)(fold(byId("query").value.trim())));
  listButtons()[0]?.removeAttribute("tabindex");
  byId("list").scrollTop = 0;
}

// ---- Moving about. A page of its own keeps its place in the address, so links and the back button work.

const address = (kind, number) => `#${kind}=${(kind === "feature" ? ids : data.rows)[number]}`;

// What Back must bring back: a text's choice of features, how far each list was unfolded, and the scrolling.
function whereabouts() {
  const pages = [...byId("detail").querySelectorAll(".more")].map((more) => Number(more.dataset.pages));
  return { among: byId("among")?.value, pages, top: byId("detail").scrollTop };
}

function show(place, { pages = [], top = 0, ...options } = {}) {
  const [, kind, name] = place.match(/^#(feature|text)=(\d+)$/) ?? [], detail = byId("detail");
  const number = (kind === "feature" ? ids : data.rows).indexOf(Number(name));
  state.open = place;
  detail.replaceChildren(...(number < 0 ? [faint("There is nothing here: choose from the list.")] : (kind === "feature" ? featurePage : textPage)(number, options)));
  detail.querySelectorAll(".more").forEach((more, i) => range((pages[i] ?? 1) - 1).forEach(more.onclick));
  detail.scrollTop = top;
  document.title = `${detail.querySelector("h2")?.textContent ?? "Nothing"} · usae explorer`;
  for (const row of byId("list").querySelectorAll("tr[data-address]")) row.ariaCurrent = row.dataset.address === place;
}

// A narrow screen has room for the list or for the detail.
const showDetail = (isShown) => document.body.classList.toggle("reading", isShown);

function go(kind, number) {
  const place = address(kind, number);
  if (window === top && place !== state.open) {
    history.replaceState(whereabouts(), "");
    history.pushState(null, "", place);
  }
  show(place);
  showDetail(true);
  byId("detail").focus();
}

byId("about").textContent = data.about;
const kinds = views.length > 1 ? ["shared", "some", ...["mostly", "only"].flatMap((how) => views.map((view) => `${how} ${view.name}`))] : [];
byId("language").append(new Option("any", ""), ...kinds.map((kind) => new Option(kind)));
byId("filters").oninput = showList;
byId("query").oninput = ({ target }) => {
  state.byMatch = Boolean(target.value.trim());
  showList();
};
byId("query").onkeydown = (event) => {
  const action = { Enter: "click", ArrowDown: "focus" }[event.key];
  if (!action || event.isComposing) return;
  event.preventDefault();
  listButtons()[0]?.[action]();
};
byId("list").onkeydown = (event) => {
  const buttons = listButtons(), at = buttons.indexOf(event.target), step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (at < 0 || !step) return;
  event.preventDefault();
  (at + step < 0 ? byId("query") : buttons[at + step])?.focus();
};
byId("back").onclick = () => {
  showDetail(false);
  (byId("list").querySelector("[aria-current=true] button") ?? byId("query")).focus();
};
byId("detail").onkeydown = ({ key }) => {
  if (key === "Escape") byId("back").onclick();
};
for (const list of ["feature", "text"])
  byId(`${list}s-tab`).onclick = () => {
    state.list = list;
    showList();
  };
showList();
const home = byId("list").querySelector("tr[data-address]")?.dataset.address ?? "";
window.onpopstate = () => show(location.hash || home, history.state ?? {});
window.onpopstate();
showDetail(Boolean(location.hash));
