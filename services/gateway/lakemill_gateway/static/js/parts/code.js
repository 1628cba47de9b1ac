import { html, useMemo } from "../view.js";

const KEYWORDS = new RegExp(
  `^(${`all alter and as asc begin between by case cast commit create cross def delete desc distinct drop else end except
  exists false filter for from full group having if import in inner insert intersect interval into is join left like limit
  matched merge not null on or order outer over partition qualify recursive replace return right schema select set table temp
  then true union update using values view when where window with`
    .split(/\s+/)
    .join("|")})$`,
  "i",
);
// An unclosed token runs to the end of the text, so that nothing is scanned twice.
const TOKEN = /(--.*|\/\*[^]*?(?:\*\/|$)|\{[{%][^]*?(?:[}%]\}|$)|'[^']*'?|"[^"]*"?|\w+)/;
// Past this, colours would cost more elements than they are worth.
const MOST_COLOURED = 100_000;

function kindOf(token) {
  if (token.startsWith("--") || token.startsWith("/*")) return "comment";
  if (token.startsWith("{")) return "template";
  if (/^['\d]/.test(token)) return "literal";
  return KEYWORDS.test(token) ? "keyword" : "";
}

function coloured(text) {
  return text.split(TOKEN).map((part, index) => {
    const kind = index % 2 && kindOf(part);
    return kind ? html`<span class=${kind}>${part}</span>` : part;
  });
}

export function Code({ text, plain = false }) {
  const parts = useMemo(() => (plain || text.length > MOST_COLOURED ? text : coloured(text)), [text]);
  return html`<pre class="code" tabindex="0">${parts}</pre>`;
}

const LINE_KINDS = { "+": "added", "-": "removed", "@": "comment" };

/** A unified diff, less its two lines of file names. */
export const Diff = ({ text }) => html`
  <pre class="code diff" tabindex="0">
    ${text
      .split("\n")
      .slice(2)
      .map((line) => html`<div class=${LINE_KINDS[line[0]]}>${line}</div>`)}
  </pre>`;
