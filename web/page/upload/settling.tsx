/** What a file leaves open, as questions to its owner. Nothing is guessed. */

import { useId, useState } from "preact/hooks";
import type { Options, Remedy } from "../../src/data/options.ts";
import type { Form } from "../../src/index.ts";
import { Button } from "../parts/action.tsx";

export interface Settling {
  options: Options;
  settle: (options: Options) => void;
}

type Value = string | number | boolean;
/** The sheet and the columns have their own controls. */
type Asked = Exclude<keyof Options, "sheet" | "columns">;

interface Wording {
  question: string;
  name: string;
  words?: Record<string, string>;
  /** For a value that is typed in. */
  example?: string;
}

const WORDING: Record<Asked, Wording> = {
  dateFormat: {
    question: "How are the dates written?",
    name: "Dates",
    example: "%d.%m.%y, for 31.12.24",
  },
  decimal: {
    question: "Which mark comes before the decimals?",
    name: "Decimal mark",
    words: { ".": "A point, as in 1,234.5", ",": "A comma, as in 1.234,5" },
  },
  round: {
    question: "May the extra digits be lost?",
    name: "Extra digits",
    words: { true: "Round them, in every column" },
  },
  timezone: {
    question: "Which time zone does this column use?",
    name: "Time zone",
    example: "Europe/Berlin",
  },
  encoding: {
    question: "How is the file's text encoded?",
    name: "Encoding",
    words: {
      cp1252: "Western European (cp1252)",
      cp1250: "Central European (cp1250)",
      cp1251: "Cyrillic (cp1251)",
      cp1254: "Turkish (cp1254)",
      cp1256: "Arabic (cp1256)",
      cp1257: "Baltic (cp1257)",
      "mac-roman": "Old Mac",
      "utf-8": "UTF-8",
      "utf-16": "UTF-16",
    },
  },
  delimiter: {
    question: "What separates the cells?",
    name: "Separator",
    words: { "\t": "A tab" },
    example: ":",
  },
  header: { question: "Which row names the columns?", name: "Row with the names", example: "3" },
  footer: {
    question: "Are the last rows data?",
    name: "Last rows",
    words: { skip: "Totals or notes: leave them out", keep: "Data: send them" },
  },
  emptyRows: {
    question: "Are the empty rows data?",
    name: "Empty rows",
    words: { skip: "Leave them out", keep: "Send them, as rows without values" },
  },
  null: { question: "Which code means “no value” in this column?", name: "No value", example: "-999" },
};

const PARTS: Record<string, string> = { "%d": "day", "%m": "month", "%Y": "year", "%y": "two-digit year" };

function worded(option: Asked, value: Value): string {
  if (option === "dateFormat") return String(value).replace(/%./g, (part) => PARTS[part] ?? part);
  return WORDING[option].words?.[String(value)] ?? String(value);
}

export function Settle({ remedy, column, options, settle }: Settling & { remedy: Remedy; column?: string }) {
  const [typed, setTyped] = useState("");
  const id = useId();
  const { option, choices = [] } = remedy;
  if (option === "sheet" || option === "columns") return null;
  const { question, example } = WORDING[option];
  function pick(value: Value) {
    if (option !== "null")
      return settle({ ...options, [option]: option === "header" ? Number(value) : value });
    const codes = [...(options.null?.[column ?? ""] ?? []), String(value)];
    settle({ ...options, null: { ...options.null, [column ?? ""]: codes } });
  }
  const box = example && (
    <form
      class="tight"
      onSubmit={(event) => {
        event.preventDefault();
        if (typed) pick(typed);
        setTyped("");
      }}
    >
      <label class="quiet" for={id}>
        Type it, such as {example}
      </label>
      <div class="beside">
        <input
          id={id}
          type="text"
          class="short"
          autocomplete="off"
          value={typed}
          onInput={({ currentTarget }) => setTyped(currentTarget.value)}
        />
        <Button>Use</Button>
      </div>
    </form>
  );
  return (
    <fieldset class="notice caution">
      <legend>{question}</legend>
      {choices.length > 0 && (
        <div class={choices.length > 3 ? "actions many" : "actions"}>
          {choices.map((choice) => (
            <Button key={choice} onClick={() => pick(choice)}>
              {worded(option, choice)}
            </Button>
          ))}
        </div>
      )}
      {box && choices.length ? (
        <details>
          <summary>Something else</summary>
          {box}
        </details>
      ) : (
        box
      )}
    </fieldset>
  );
}

/** A code such as -999 or 9 may be out of a column's range, or look like any other value. */
export function Codes({ form, ...settling }: Settling & { form: Form }) {
  const names = form.table.columns.filter(({ nullable }) => nullable).map(({ name }) => name);
  const [column, setColumn] = useState(names[0]);
  if (!column) return null;
  return (
    <details>
      <summary>Does your file have codes for “no value”?</summary>
      <div class="card">
        <label class="tight">
          <span class="label">In which column?</span>
          <select value={column} onChange={({ currentTarget }) => setColumn(currentTarget.value)}>
            {names.map((name) => (
              <option key={name} value={name}>
                {name}
              </option>
            ))}
          </select>
        </label>
        <Settle remedy={{ option: "null" }} column={column} {...settling} />
      </div>
    </details>
  );
}

/** The answers so far, each of which can be taken back. */
export function Settled({ options, settle }: Settling) {
  const given = (Object.keys(WORDING) as Asked[]).filter((option) => options[option] !== undefined);
  if (!given.length) return null;
  const said = (option: Asked) =>
    option === "null"
      ? Object.entries(options.null ?? {})
          .map(([column, codes]) => `${codes.join(", ")} in ${column}`)
          .join("; ")
      : worded(option, options[option] as Value);
  return (
    <section class="card">
      <h2>What you have settled</h2>
      <div>
        {given.map((option) => (
          <div key={option} class="between unwrapped">
            <p>
              <span class="quiet">{WORDING[option].name}:</span> <bdi>{said(option)}</bdi>
            </p>
            <Button kind="plain" onClick={() => settle({ ...options, [option]: undefined })}>
              Undo<span class="unseen"> {WORDING[option].name}</span>
            </Button>
          </div>
        ))}
      </div>
    </section>
  );
}
