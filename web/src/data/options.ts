/** What a source may say about its file, where the file does not say it clearly. */

export interface Options {
  /** Allows digits to be lost. */
  round?: boolean;
  /** The zone of a TIMESTAMPTZ's times that have no offset. With "UTC", other columns take times that have one. */
  timezone?: string;
  /** As for strptime. */
  dateFormat?: string;
  decimal?: "." | ",";
  /** The texts that mean NULL, by column. */
  null?: Record<string, string[]>;
  /** The table's name for each header that differs from it. */
  columns?: Record<string, string>;
  emptyRows?: "skip" | "keep";
  /** The line or row that names the columns, counting from 1. */
  header?: number;
  footer?: "skip" | "keep";
  encoding?: string;
  delimiter?: string;
  sheet?: string;
}

/** The option that would settle a refusal, and the values to offer for it. */
export interface Remedy {
  option: keyof Options;
  choices?: (string | number | boolean)[];
}

/** A column's own codes for NULL, if it has any in place of the usual ones. */
export function nullCodes(options: Options, column: string): string[] | undefined {
  return options.null && Object.hasOwn(options.null, column) ? options.null[column] : undefined;
}
