// Ralph: a fresh agent each round, until the objective is met. `args.handoffs` has an item for
// each round of earlier attempts, and `args.lastRead` is what they last read in the prompt file.
(/** @param {Host} host */ async function (host) {
  const { objective, file, maxRounds, check, commit } = args.ralph
  const MAX_FAILURES = 3

  /** @param {string} description */
  const notes = (description) => ({ description, anyOf: [{ type: 'string' }, { type: 'array', items: { type: 'string' } }] })
  const schema = {
    type: 'object',
    properties: {
      status: { type: 'string', enum: ['continue', 'complete', 'blocked'] },
      summary: notes('What you did, and how things stand'),
      evidence: notes('What shows it: files, commands and their results'),
      nextSteps: notes('What the next round should do; empty if nothing'),
      blockerText: { type: 'string', description: 'If blocked: what only a person can resolve' },
    },
    required: ['status', 'summary', 'evidence', 'nextSteps'],
  }

  let rounds = args.handoffs.length
  /** @type {Handoff | null} */
  let handoff = args.handoffs.findLast(Boolean) ?? null
  let goal = args.lastRead ?? objective
  /** What the runtime saw since that handoff. */
  let rejection = ''
  let failure = ''
  let failures = 0
  const lastRound = rounds + maxRounds

  const prompt = () => [
    `You are round ${rounds} of at most ${lastRound} in a loop toward one objective. Each round is a new agent \
that remembers nothing. The workspace is the truth: look at it before you trust the handoff.`,
    `<objective>\n${goal}\n</objective>`,
    handoff && `The last round's handoff:\n${JSON.stringify(handoff)}`,
    rejection,
    failure && `The round before you failed, perhaps with its work half done: ${failure}`,
    `Do the next useful piece of work and verify it. Then hand off, in under 16 KiB, with the status \`continue\` if work \
remains, \`complete\` if the whole objective is met, or \`blocked\` if nothing more can be done without a person.`,
    check && `\`complete\` counts only if this command exits 0: ${check}`,
  ].filter(Boolean).join('\n\n')

  /** A prompt file that is gone or empty leaves the last text to stand. */
  async function reread() {
    try {
      goal = (await host.ask({ read: file })).result.trim() || goal
    } catch (error) {
      log(`the objective stays as it was last read: ${/** @type {Error} */ (error).message}`)
    }
  }

  /** To an agent, a loop that ran as it should is no failure, whatever its status. @param {string} cause */
  const shortfall = (cause) => (args.forAgent ? undefined : cause)

  /** @param {string} status @param {string} [error] */
  const end = (status, error) => ({ status, roundsStarted: rounds, report: handoff, error })

  async function isComplete() {
    if (handoff?.status !== 'complete') return false
    if (!check) return true
    const { success, output } = (await host.ask({ check })).result
    log(success ? 'the check passed' : 'the round claimed to be complete, but the check failed')
    rejection = success ? '' : `That round claimed to be complete, but the check failed:\n<output>\n${output}\n</output>`
    return success
  }

  async function save() {
    const summary = failure ? 'unfinished work' : [handoff?.summary].flat().join(' ').trim().split('\n')[0]
    if (commit) await host.ask({ commit: `Round ${rounds}: ${summary}`.slice(0, 72).toWellFormed() })
  }

  // Whoever resumed the loop may have mended what the check or the commit tripped on.
  if (await isComplete()) return save().then(() => end('complete'))

  while (rounds < lastRound) {
    if (file) await reread()
    phase(`Round ${++rounds} of ${lastRound}`)
    const round = await agent({ description: `round ${rounds}`, prompt: prompt(), schema })
    failure = round.error ?? ''
    if (!failure) [handoff, rejection, failures] = [round.result, '', 0]
    log(failure ? `the round failed: ${failure}` : `${handoff?.status}: ${handoff?.summary}`)
    await save()
    if (failure) {
      if (++failures === MAX_FAILURES) return end('round-failed', `${failures} rounds in a row failed; the last: ${failure}`)
    } else if (handoff?.status === 'blocked') {
      return end('blocked', shortfall(`round ${rounds} is blocked: ${handoff.blockerText || handoff.summary}`))
    } else if (await isComplete()) {
      return end('complete')
    }
  }
  return end('budget-limited', shortfall(`the objective was not met by round ${rounds}, the last one allowed`))
})
