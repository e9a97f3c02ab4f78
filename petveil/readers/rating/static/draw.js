// Builds the page's elements. The study's words only ever become text nodes.

function element(tag, attributes, ...children) {
  const drawn = ["svg", "image", "rect"].includes(tag);
  const node = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// Resolves once the picture is decoded, so that both of a pair appear together.
export async function drawPicture({ source, region }, name) {
  const image = new Image();
  await new Promise((onload, onerror) => Object.assign(image, { onload, onerror, src: source }));
  const { naturalWidth: width, naturalHeight: height } = image;
  const picture = element(
    "svg",
    { class: "picture", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": name },
    element("image", { href: source, width, height }),
  );
  if (region) {
    const [x, y, wide, tall] = region;
    picture.append(element("rect", { x: x * width, y: y * height, width: wide * width, height: tall * height }));
  }
  return picture;
}

export async function drawGuideSection({ label, help, examples }, scale) {
  const figures = examples.map(async ({ score, caption, pictures }) => {
    const words = caption || { [scale.low]: scale.low_label, [scale.high]: scale.high_label }[score] || "";
    const pair = await Promise.all(pictures.map((picture) => drawPicture(picture, "Example")));
    return element("figure", {}, ...pair, element("figcaption", {}, element("b", {}, `Score ${score}`), ` ${words}`));
  });
  return element(
    "section",
    {},
    element("div", {}, element("h2", {}, label), element("p", {}, help)),
    element("div", { class: "examples" }, ...(await Promise.all(figures))),
  );
}

export function drawHelp({ label, help }) {
  return help ? element("p", {}, element("b", {}, `${label}: `), help) : element("p", {});
}

export function drawQuestion({ label }, scale, onScore, onChoose) {
  const points = element("div", { class: "points" });
  for (let score = scale.low; score <= scale.high; score += 1) {
    const point = element("button", { role: "radio", tabindex: -1, "data-score": score }, String(score));
    point.addEventListener("click", () => onScore(score));
    points.append(point);
  }
  const attributes = { class: "question", role: "radiogroup", "aria-label": label };
  const name = element("b", {}, label);
  name.addEventListener("click", onChoose);
  return element("div", attributes, name, points);
}
