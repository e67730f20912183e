import { useId, useState } from "preact/hooks";
import { Icon } from "../parts/icon.tsx";
import { type Choice, type Question, UNFINISHED } from "./questions.ts";

interface Props {
  question: Question;
  /** Undefined until the person touches it. */
  value?: string;
  error?: string;
  onInput: (value: string) => void;
}

const NO_ANSWER: Choice = { value: "", label: "No answer" };

/** One question, with its help and its error tied to the control for a screen reader. */
export function Field(props: Props) {
  const { question, error } = props;
  const { control } = question;
  const id = useId();
  const title = (
    <>
      <bdi>{question.label}</bdi> {question.optional && <span class="quiet">(optional)</span>}
    </>
  );
  const about = (question.help || question.hint || question.isPublic) && (
    <div id={`${id}-about`}>
      {question.help && (
        <p class="quiet theirs" dir="auto">
          {question.help}
        </p>
      )}
      {question.hint && <p class="quiet">{question.hint}</p>}
      {question.isPublic && (
        <p class="public">
          <Icon name="eye" /> Not secret: the servers' operators and the analysts can see this answer.
        </p>
      )}
    </div>
  );
  const fault = (
    <p id={`${id}-error`} class="error" aria-live="polite">
      {error}
    </p>
  );
  const state = {
    "aria-describedby": `${about ? `${id}-about ` : ""}${id}-error`,
    "aria-invalid": Boolean(error),
    "aria-required": !question.optional,
  };
  if ("choices" in control && control.kind !== "menu")
    return (
      // biome-ignore lint/a11y/noNoninteractiveElementToInteractiveRole: only a radiogroup can be invalid.
      <fieldset role="radiogroup" {...state}>
        <legend>{title}</legend>
        <div class="tight">
          {about}
          <div class={`choices ${control.kind}`}>
            {[...control.choices, ...(question.optional ? [NO_ANSWER] : [])].map((choice) => (
              <label key={choice.value} class={choice === NO_ANSWER ? "choice none" : "choice"}>
                <input
                  type="radio"
                  name={id}
                  checked={props.value === choice.value}
                  onChange={() => props.onInput(choice.value)}
                />
                <span dir="auto">
                  {choice.label}
                  {choice.help && <span class="quiet theirs">{choice.help}</span>}
                </span>
              </label>
            ))}
          </div>
          {fault}
        </div>
      </fieldset>
    );
  return (
    <div class="tight">
      <div>
        <label class="label" for={id}>
          {title}
        </label>
        {about}
      </div>
      <Box {...props} attributes={{ id, ...state }} />
      {fault}
    </div>
  );
}

function Box({ question, value = "", onInput, attributes }: Props & { attributes: object }) {
  const { control } = question;
  // Setting a date box's value again would wipe a date that is half typed.
  const [first] = useState(value === UNFINISHED ? "" : value);
  const read = ({ value, validity }: HTMLInputElement) => (validity.badInput ? UNFINISHED : value);
  const shared = {
    ...attributes,
    // Or the browser would offer the answer to the next person, and might send it to a spelling service.
    autocomplete: "off",
    spellcheck: false,
    onInput: (event: Event) => onInput(read(event.currentTarget as HTMLInputElement)),
  };
  switch (control.kind) {
    case "date":
    case "time":
    case "datetime-local": {
      // A date that is only partly typed fires no input event.
      const look = (event: Event) => {
        const now = read(event.currentTarget as HTMLInputElement);
        if (now !== value) onInput(now);
      };
      return (
        <input
          {...shared}
          type={control.kind as "date"}
          class="short"
          min={control.min}
          max={control.max}
          defaultValue={first}
          onKeyUp={look}
          onFocusOut={look}
        />
      );
    }
    case "number":
      return <input {...shared} type="text" class="short" inputMode={control.keypad} value={value} />;
    case "line":
      return <input {...shared} type="text" dir="auto" value={value} />;
    case "code":
      return <input {...shared} type="text" autocapitalize="off" value={value} />;
    case "lines":
      return <textarea {...shared} rows={4} dir="auto" value={value} />;
    default:
      return (
        <select {...shared} value={value}>
          <option value="">{question.optional ? NO_ANSWER.label : "Choose…"}</option>
          {control.choices.map(({ value, label }) => (
            <option key={value} value={value}>
              {label}
            </option>
          ))}
        </select>
      );
  }
}
