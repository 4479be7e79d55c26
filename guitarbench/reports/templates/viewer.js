// Draws any track, four bars to a line, with item system above the reference. Names are only inserted as text.
const data = JSON.parse(document.getElementById("data").textContent);
const audio = document.querySelector("audio");
const rows = [...document.querySelectorAll("#list tbody tr")];
const WIDTH = 1100, LEFT = 14, STRING_SPACING = 15, GAP = 24, ONSET_BIT = 128;
let cursors = [];

function addElement(parent, tag, attributes, text = "") {
  const element = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const name in attributes) element.setAttribute(name, attributes[name]);
  element.textContent = text;
  return element;
}

async function decodeNotes(layer) {
  const packed = new Blob([Uint8Array.from(atob(layer.cells), (letter) => letter.charCodeAt(0))]);
  const stream = packed.stream().pipeThrough(new DecompressionStream("deflate"));
  const cells = new Uint8Array(await new Response(stream).arrayBuffer());
  const length = cells.length / layer.voices, notes = [];
  const time = (row) => (layer.edges ? layer.edges[row] : row * layer.step);
  cells.forEach((cell, index) => {
    const row = index % length, pitch = cell % ONSET_BIT;
    if (pitch && row && cell === cells[index - 1] % ONSET_BIT) notes.at(-1).stop = time(row + 1);
    else if (pitch) notes.push({ voice: Math.floor(index / length), pitch, start: time(row), stop: time(row + 1) });
  });
  return notes;
}

function drawLine(track, layers, firstBar) {
  const bars = track.bars.slice(firstBar, firstBar + 5), start = bars[0], stop = bars.at(-1);
  const scale = ((WIDTH - LEFT - 1) * (bars.length - 1)) / 4 / (stop - start);
  const x = (seconds) => LEFT + (Math.min(Math.max(seconds, start), stop) - start) * scale;
  const svg = addElement(document.getElementById("bars"), "svg", {});
  let top = 0;
  for (const { name, layer, notes } of layers) {
    const voices = Math.max(layer.voices, track.open.length), baseline = top + GAP + (voices - 0.5) * STRING_SPACING;
    addElement(svg, "text", { x: LEFT + 26, y: top + GAP - 4, fill: "#555" }, name);
    for (let voice = 0; voice < voices; voice++) {
      addElement(svg, "path", { d: `M${LEFT} ${baseline - voice * STRING_SPACING}H${x(stop)}`, stroke: "#ccc" });
    }
    for (const note of notes.filter((note) => note.stop > start && note.start < stop)) {
      const y = baseline - note.voice * STRING_SPACING, left = x(note.start), width = x(note.stop) - left;
      addElement(svg, "rect", { x: left, y: y - 6.5, width: Math.max(width - 0.6, 0.6), height: 13, fill: data.colours[note.pitch] });
      const label = String(layer.strings ? note.pitch - track.open[note.voice] : note.pitch);
      const fill = note.pitch > 64 ? "black" : "white";
      if (width > 6.5 * label.length) addElement(svg, "text", { x: left + 1, y: y + 4, fill }, label);
    }
    bars.forEach((seconds, index) => {
      addElement(svg, "path", { d: `M${x(seconds)} ${top + GAP}V${baseline + STRING_SPACING / 2}`, stroke: "#333" });
      if (!top && index < bars.length - 1) addElement(svg, "text", { x: x(seconds), y: GAP - 4, "font-weight": "bold" }, firstBar + index + 1);
    });
    top = baseline + STRING_SPACING / 2;
  }
  svg.setAttribute("viewBox", `0 0 ${WIDTH} ${top + GAP}`);
  const cursor = addElement(svg, "path", { stroke: "#D55E00", "stroke-width": 2 });
  cursors.push((now) => cursor.setAttribute("d", now > start && now <= stop ? `M${x(now)} ${GAP}V${top}` : ""));
  svg.onclick = (event) => {
    const box = svg.getBoundingClientRect();
    const clicked = start + (((event.clientX - box.left) * WIDTH) / box.width - LEFT) / scale;
    audio.currentTime = bars.slice(0, -1).findLast((seconds) => seconds <= clicked) ?? start;
    if (!audio.hidden) audio.play();
  };
}

async function openTrack(number) {
  const track = data.tracks[number], names = [...data.systems, "reference"];
  const present = track.layers.map((layer, index) => ({ name: names[index], layer }));
  const layers = await Promise.all(present.map(async (item) => ({ ...item, notes: await decodeNotes(item.layer) })));
  rows.forEach((row, index) => row.toggleAttribute("aria-current", index === number));
  document.getElementById("name").textContent = track.id;
  document.getElementById("bars").replaceChildren();
  cursors = [];
  for (let bar = 0; bar < track.bars.length - 1; bar += 4) drawLine(track, layers, bar);
  const recording = document.getElementById(`recording${number}`);
  audio.pause();
  audio.hidden = !recording;
  if (recording) audio.src = `data:audio/mpeg;base64,${recording.textContent}`;
}

function updateCursors() {
  cursors.forEach((move) => move(audio.currentTime));
  if (!audio.paused) requestAnimationFrame(updateCursors);
}

audio.onplay = audio.onseeked = updateCursors;
rows.forEach((row, number) => (row.onclick = () => openTrack(number)));
openTrack(0);
